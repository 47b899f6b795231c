CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.acknowledgements (
    alert text NOT NULL,
    made_at bigint NOT NULL,
    made_by text NOT NULL,
    comment text NOT NULL
);
CREATE TABLE public.alerts (
    id text NOT NULL,
    labels text NOT NULL,
    annotations text NOT NULL,
    since bigint NOT NULL,
    ended_at bigint,
    is_open bigint NOT NULL,
    routing text NOT NULL
);
CREATE TABLE public.assignments (
    attempt bigint NOT NULL,
    worker text NOT NULL,
    session bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.attempts (
    id bigint NOT NULL,
    run bigint NOT NULL,
    task text NOT NULL,
    number bigint NOT NULL,
    release bigint NOT NULL,
    worker text NOT NULL,
    status text NOT NULL,
    stop text,
    ready_at bigint NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint,
    exit_code bigint,
    message text,
    peak_memory bigint,
    cpu_time bigint,
    row_count bigint,
    outputs text NOT NULL,
    features text NOT NULL
);
CREATE TABLE public.audit (
    id bigint NOT NULL,
    at bigint NOT NULL,
    actor text,
    token text,
    address text NOT NULL,
    action text NOT NULL,
    path text NOT NULL,
    request text,
    status bigint,
    detail text
);
ALTER TABLE public.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.backfills (
    id bigint NOT NULL,
    workflow text NOT NULL,
    first_ds text NOT NULL,
    last_ds text NOT NULL,
    oldest_first bigint NOT NULL,
    created_at bigint NOT NULL,
    created_by text NOT NULL,
    cancelled_at bigint
);
CREATE TABLE public.blobs (
    digest text NOT NULL,
    staged_at bigint NOT NULL,
    contents bytea NOT NULL
);
CREATE TABLE public.boosts (
    workflow text NOT NULL,
    task text NOT NULL,
    until bigint NOT NULL,
    created_by text NOT NULL
);
CREATE TABLE public.bulletins (
    subject text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.deliveries (
    id bigint NOT NULL,
    dedup_key text NOT NULL,
    recipient text NOT NULL,
    channel text NOT NULL,
    made_at bigint NOT NULL,
    status text NOT NULL,
    tries bigint NOT NULL,
    due_at bigint NOT NULL,
    error text,
    fell_back bigint NOT NULL,
    message text NOT NULL
);
CREATE TABLE public.delivery_tries (
    delivery bigint NOT NULL,
    number bigint NOT NULL,
    destination text NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint,
    error text
);
CREATE TABLE public.diagnoses (
    attempt bigint NOT NULL,
    written_at bigint NOT NULL,
    rule text,
    summary text,
    remedy text,
    excerpt text NOT NULL
);
CREATE TABLE public.forecasts (
    workflow text NOT NULL,
    scheduled_at bigint NOT NULL,
    run text NOT NULL,
    task text NOT NULL,
    as_of bigint NOT NULL,
    start_p50 bigint,
    end_p10 bigint,
    end_p50 bigint,
    end_p90 bigint,
    duration_p10 double precision,
    duration_p50 double precision,
    duration_p90 double precision,
    failure_probability double precision,
    deadline bigint,
    on_time_probability double precision,
    priority bigint
);
CREATE TABLE public.imported_attempts (
    workflow text NOT NULL,
    task text NOT NULL,
    run text NOT NULL,
    scheduled_at bigint NOT NULL,
    attempt bigint NOT NULL,
    ready_at bigint,
    started_at bigint,
    ended_at bigint,
    timed bigint NOT NULL,
    status text NOT NULL,
    upstream text NOT NULL,
    pool text,
    deadline bigint,
    features text NOT NULL,
    peak_memory bigint,
    imported_at bigint NOT NULL
);
CREATE TABLE public.inbox (
    id bigint NOT NULL,
    body text NOT NULL
);
ALTER TABLE public.inbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.inbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.instances (
    run bigint NOT NULL,
    task text NOT NULL,
    "position" bigint NOT NULL,
    owner text,
    upstream text NOT NULL,
    pool text,
    deadline bigint,
    state text NOT NULL,
    attempts bigint NOT NULL,
    failures bigint NOT NULL,
    not_before bigint,
    ended_at bigint
);
CREATE TABLE public.lease (
    epoch bigint NOT NULL,
    holder text NOT NULL,
    expires_at bigint NOT NULL,
    last_run bigint NOT NULL,
    last_attempt bigint NOT NULL,
    last_release bigint NOT NULL,
    last_backfill bigint NOT NULL,
    revision bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.link_keys (
    id bigint NOT NULL,
    secret text NOT NULL
);
CREATE TABLE public.log_matches (
    attempt bigint NOT NULL,
    rule text NOT NULL,
    written_at bigint NOT NULL,
    line text NOT NULL
);
CREATE TABLE public.login_failures (
    name_digest text NOT NULL,
    address text NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE public.logs (
    attempt bigint NOT NULL,
    start bigint NOT NULL,
    written_at bigint NOT NULL,
    bytes bytea NOT NULL
);
CREATE TABLE public.marks (
    workflow text NOT NULL,
    task text NOT NULL,
    tick bigint NOT NULL,
    run bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.peaks (
    workflow text NOT NULL,
    task text NOT NULL,
    bytes bigint NOT NULL,
    noted_at bigint NOT NULL
);
CREATE TABLE public.preflight_memory (
    id bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.previews (
    attempt bigint NOT NULL,
    written_at bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.release_files (
    release bigint NOT NULL,
    path text NOT NULL,
    digest text NOT NULL,
    size bigint NOT NULL,
    executable bigint NOT NULL
);
CREATE TABLE public.releases (
    id bigint NOT NULL,
    draft bigint NOT NULL,
    digest text NOT NULL,
    created_at bigint NOT NULL,
    created_by text NOT NULL,
    note text NOT NULL,
    restores bigint,
    kept text NOT NULL,
    problems text NOT NULL
);
CREATE TABLE public.renames (
    release bigint NOT NULL,
    step bigint NOT NULL,
    old_workflow text NOT NULL,
    old_task text,
    new_workflow text NOT NULL,
    new_task text
);
CREATE TABLE public.replies (
    id bigint NOT NULL,
    body text NOT NULL,
    written_at bigint NOT NULL
);
CREATE TABLE public.results (
    attempt bigint NOT NULL,
    ended_at bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.runs (
    id bigint NOT NULL,
    workflow text NOT NULL,
    tick bigint NOT NULL,
    period_start bigint NOT NULL,
    ds text NOT NULL,
    origin text NOT NULL,
    release bigint NOT NULL,
    params text NOT NULL,
    backfill bigint,
    state text NOT NULL,
    created_at bigint NOT NULL,
    created_by text,
    started_at bigint,
    ended_at bigint,
    source text,
    external_id text
);
CREATE TABLE public.sent_reports (
    report_key text NOT NULL,
    sent_at bigint NOT NULL
);
CREATE TABLE public.silences (
    id bigint NOT NULL,
    matchers text NOT NULL,
    starts_at bigint NOT NULL,
    ends_at bigint NOT NULL,
    made_by text NOT NULL,
    comment text NOT NULL
);
ALTER TABLE public.silences ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.silences_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.sla_outcomes (
    run bigint NOT NULL,
    task text NOT NULL,
    workflow text NOT NULL,
    owner text,
    scheduled_at bigint NOT NULL,
    deadline bigint NOT NULL,
    landed_at bigint
);
CREATE TABLE public.sources (
    name text NOT NULL,
    structure text DEFAULT '{}'::text NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    heard_at bigint,
    problem text,
    read_until bigint,
    backdated_at bigint
);
CREATE TABLE public.tokens (
    id text NOT NULL,
    digest text NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    user_name text,
    roles text NOT NULL,
    created_at bigint NOT NULL,
    created_by text NOT NULL,
    expires_at bigint,
    revoked_at bigint,
    last_used_at bigint
);
CREATE TABLE public.users (
    name text NOT NULL,
    password_hash text NOT NULL,
    roles text NOT NULL,
    created_at bigint NOT NULL,
    created_by text NOT NULL
);
CREATE TABLE public.workers (
    name text NOT NULL,
    session bigint NOT NULL,
    host text NOT NULL,
    folder text NOT NULL,
    place text NOT NULL,
    version text NOT NULL,
    slots text NOT NULL,
    least_memory bigint NOT NULL,
    state text NOT NULL,
    drained_by text,
    fault text,
    fault_at bigint,
    heard_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    usage text NOT NULL
);
CREATE TABLE public.workflows (
    name text NOT NULL,
    first_published bigint NOT NULL,
    cursor bigint NOT NULL,
    cursor_ds text,
    pruned_through bigint,
    paused_by text
);
INSERT INTO public._sqlx_migrations VALUES (1, 'scheduler', '2026-12-29 05:14:45.755418+00', true, '\x26da07a718eeb5d8542b821caafc8fc490d6c1d23602a26772afe74261ee72c8e308504b39c5fbd57361e7f84504112c', 75613542);
INSERT INTO public._sqlx_migrations VALUES (2, 'access', '2026-12-29 05:14:45.832176+00', true, '\x2c9038703fd90f8255a4889aa37f66ab58e13b055acf8778bf96cef16d45fa7e3b05af389e4cc2eb6209626a4332c8a0', 22631812);
INSERT INTO public._sqlx_migrations VALUES (3, 'alerting', '2026-12-29 05:14:45.855435+00', true, '\x7e4c22e4941cb8cacd3200ed02b5e49c1e1a42aca35743a00937f1253a3e9b7ee4d8e80520f6487348a1f6cad86255e0', 36801715);
INSERT INTO public._sqlx_migrations VALUES (4, 'forecasts', '2026-12-29 05:14:45.892865+00', true, '\xfed3e53ad70953be49d655315ef49b1185f7c644efbc6dfd889c2e34e6cfd7b8478b353c704b11c8354d97323a3ba884', 11478415);
INSERT INTO public._sqlx_migrations VALUES (5, 'monitoring', '2026-12-29 05:14:45.9049+00', true, '\xa0f2675f6edd05b9bf02a0935fe53a8a93e1a0015dc1f9b16f0eb6689f3fc84a083922f97e2a3677eb8eb1696293d024', 12742501);
INSERT INTO public._sqlx_migrations VALUES (6, 'cluster', '2026-12-29 05:14:45.918149+00', true, '\x866b28bcc709df1ee1acf59b6f34aaab047b3a93509e63a7b15eb9270469d0cea9114b941ccaf243e5fd7178f3d56c52', 15378315);
INSERT INTO public._sqlx_migrations VALUES (7, 'preflight', '2026-12-29 05:14:45.934194+00', true, '\x88e1bd8ceb533c36dccbc6c4be8db6767207db3433c97232ff236555e478c7d00c09110e087f9338980824d8e3050a48', 5631110);
INSERT INTO public._sqlx_migrations VALUES (8, 'marks', '2026-12-29 05:14:45.940256+00', true, '\xa6cb1bb33816aba68c7fb85a75bbc791e064ca7e3243f7dfa71067cd6da32cf5946d53332d0b8a7889bf3b05185878af', 5978010);
INSERT INTO public._sqlx_migrations VALUES (9, 'pages', '2026-12-29 05:14:45.946715+00', true, '\x5b3b8b2cca381c447b821c0528da294caee71e335c2a1dc948b35f214400ed5b94f5964eeb369c09a4e14937cd7d4b0b', 2235624);
INSERT INTO public._sqlx_migrations VALUES (10, 'sources', '2026-12-29 05:14:45.949402+00', true, '\x1caf738874bfef6d2e65a8906bd6b3f0381b4e374d78ce0c952766ce451a5f9a4410fa61aabc600bb6ea6535dbfadd8b', 5801249);
INSERT INTO public.alerts VALUES ('3760f35158f77133', '{"alertname":"TaskBlocked","root_cause":"broken/load","run":"2","severity":"warning","task":"after","workflow":"broken"}', '{"cause":"broken/load has failed: Missing table","cause_zh":"broken/load 已失败：表不存在","link":"/runs/2","remedy":"Once broken/load can succeed, clear it. What it blocks then runs by itself.","remedy_zh":"修复 broken/load 后将其重跑（clear），被阻塞的任务会自动继续。"}', 1798521288298, NULL, 1, '{"replaced":false,"told":[],"worsenings":0,"worst_level":0,"worst_severity":"warning"}');
INSERT INTO public.alerts VALUES ('f16233a6d29715ae', '{"alertname":"TaskFailed","root_cause":"broken/load","run":"2","severity":"warning","task":"load","workflow":"broken"}', '{"cause":"Missing table","cause_zh":"表不存在","link":"/runs/2","log":"no such table: users","remedy":"Check whether the table was renamed or dropped, or is not made yet.","remedy_zh":"请检查该表是否已被改名、删除或尚未创建。","replaces":"TaskSlow","summary":"Attempt 1 failed, and no retry is left: exited with status 3.","summary_zh":"第 1 次尝试失败，不再重试：exited with status 3。"}', 1798521288298, NULL, 1, '{"replaced":false,"told":[],"worsenings":0,"worst_level":0,"worst_severity":"warning"}');
INSERT INTO public.attempts VALUES (1, 1, 'extract', 1, 1, 'node', 'success', NULL, 1798521287912, 1798521287912, 1798521287961, 0, NULL, 28397568, 1, 7, '{"rows":"7"}', '{"pool_load":"1","task_type":"shell","task_version":"vdfec0f69","worker_load":"1"}');
INSERT INTO public.attempts VALUES (2, 1, 'copy', 1, 1, 'node', 'success', NULL, 1798521287961, 1798521287961, 1798521288003, 0, NULL, 50188288, 17, 2, '{"bytes":"16","rows":"2","watermark":"2"}', '{"aggregates":"0","joins":"0","tables":"2","task_type":"sync","task_version":"vec8a39d5","upstream_rows":"7","worker_load":"1"}');
INSERT INTO public.attempts VALUES (3, 1, 'report', 1, 1, 'node', 'success', NULL, 1798521288003, 1798521288003, 1798521288036, 0, NULL, 46297088, 11, 1, '{"n":"2"}', '{"aggregates":"1","joins":"0","tables":"1","task_type":"sql","task_version":"vca8642c2","upstream_bytes":"16","upstream_rows":"2","worker_load":"1"}');
INSERT INTO public.attempts VALUES (4, 2, 'load', 1, 1, 'node', 'failed', NULL, 1798521288106, 1798521288106, 1798521288135, 3, 'exited with status 3', 28397568, 1, NULL, '{}', '{"task_type":"shell","task_version":"vfb8f9459","worker_load":"1"}');
INSERT INTO public.attempts VALUES (5, 4, 'it', 1, 1, 'node', 'success', NULL, 1798521288179, 1798521288179, 1798521288199, 0, NULL, 28397568, 1, NULL, '{}', '{"task_type":"shell","task_version":"v7c189b0b","worker_load":"1"}');
INSERT INTO public.attempts VALUES (6, 3, 'it', 1, 1, 'node', 'success', NULL, 1798521288179, 1798521288179, 1798521288207, 0, NULL, 28397568, 1, NULL, '{}', '{"task_type":"shell","task_version":"v7c189b0b","worker_load":"2"}');
INSERT INTO public.attempts VALUES (7, 6, 'invoice', 1, 1, 'cron', 'success', NULL, 1772413200000, 1772413207000, 1772413267000, NULL, NULL, NULL, NULL, NULL, '{}', '{}');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (1, 1798521287211, '@local', NULL, '127.0.0.1', 'add_user', '/api/v1/users', NULL, 201, 'alice, with admin');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (2, 1798521287905, '@local', NULL, '127.0.0.1', 'trigger_run', '/api/v1/workflows/orders/runs', '{"ds":"2026-03-03","params":{},"alone":false}', 201, 'run 1');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (3, 1798521288100, '@local', NULL, '127.0.0.1', 'trigger_run', '/api/v1/workflows/broken/runs', '{"ds":"2026-03-03","params":{},"alone":false}', 201, 'run 2');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (4, 1798521288171, '@local', NULL, '127.0.0.1', 'start_backfill', '/api/v1/workflows/held/backfills', '{"from":"2026-03-01","to":"2026-03-02","oldest_first":false,"existing":"rerun","release":null,"confirm":false,"dry_run":false}', 201, NULL);
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (5, 1798521290210, '@local', NULL, '127.0.0.1', 'pause_workflow', '/api/v1/workflows/held/pause', NULL, 200, NULL);
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (6, 1798521290253, '@local', NULL, '127.0.0.1', 'trigger_run', '/api/v1/workflows/held/runs', '{"ds":"2026-03-03","params":{},"alone":false}', 201, 'run 5');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (7, 1798521290283, '@local', NULL, '127.0.0.1', 'create_token', '/api/v1/tokens', '{"name":"pusher","user":null,"roles":["admin"],"expires_in":"never"}', 201, 'token c6e5ef84a43a, with admin');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (8, 1798521290309, 'token:pusher', 'c6e5ef84a43a', '127.0.0.1', 'push_to_source', '/api/v1/sources/cron/push', NULL, 200, 'workflows: 1, runs: 1, attempts: 1');
INSERT INTO public.audit OVERRIDING SYSTEM VALUE VALUES (9, 1798521290347, 'token:pusher', 'c6e5ef84a43a', '127.0.0.1', 'create_silence', '/api/v1/silences', '{"matchers":["task=none"],"duration":"1h","comment":"kept"}', 201, 'silence 1');
INSERT INTO public.backfills VALUES (1, 'held', '2026-03-01', '2026-03-02', 0, 1798521288179, '@local', NULL);
INSERT INTO public.blobs VALUES ('3d6d08199b5ef759b1d3b9d24197b66e296ef69b1ca671602dae877f9eb5958c', 1798521286429, '\x6c6f63616c2e64622a0a2a2e6c6f670a2a2e6373760a');
INSERT INTO public.blobs VALUES ('62f071d450520e1cef181b0fa04e9fcc9b62dbbc27ae94edbeb9d17ed9654976', 1798521286429, '\x7461736b733a0a20206c6f61643a207b7368656c6c3a20226563686f206e6f2073756368207461626c653a2075736572733b20657869742033227d0a202061667465723a207b7368656c6c3a202274727565222c206e656564733a205b6c6f61645d7d0a');
INSERT INTO public.blobs VALUES ('992620d15085397b69101505041457b139aac7fec64e3f0f5dfed39b2d8d512e', 1798521286429, '\x74696d657a6f6e653a205554430a726574656e74696f6e3a207b686973746f72793a203336353030642c206c6f67733a203336353030642c20666f726563617374733a203336353030642c20616c657274733a203336353030647d0a706f6f6c733a207b64623a20327d0a636f6e6e656374696f6e733a0a20206c6f63616c3a207b75726c3a202273716c6974653a6c6f63616c2e6462227d0a736f75726365733a0a202063726f6e3a207b7d0a616c657274696e673a0a20207265636569766572733a207b6f70733a207b776562686f6f6b3a207b75726c3a2022687474703a2f2f3132372e302e302e313a392f227d7d7d0a2020726f7574653a207b72656365697665723a206f70732c2067726f75705f776169743a2031687d0a');
INSERT INTO public.blobs VALUES ('d98db16dfee69d98496eb32c6317877426ac50944a2df0b20a2e08fc856ec7ca', 1798521286429, '\x7461736b733a207b69743a207b7368656c6c3a202274727565227d7d0a');
INSERT INTO public.blobs VALUES ('e4da594365718ecad01bf2e5721a0851e1f7b17fe2ffcd016c8a24ee4cf7b75c', 1798521286429, '\x6f776e65723a2074726164650a7461736b733a0a2020657874726163743a207b7368656c6c3a20226563686f2065787472616374696e673b206563686f20726f77733d37203e3e20244c414e4446414c4c5f4f5554505554222c20706f6f6c3a2064627d0a2020636f70793a0a202020206e656564733a205b657874726163745d0a2020202073796e633a0a20202020202066726f6d3a207b636f6e6e656374696f6e3a206c6f63616c2c207461626c653a206f72646572737d0a202020202020746f3a207b636f6e6e656374696f6e3a206c6f63616c2c207461626c653a20636f706965642c206d6f64653a207570736572747d0a202020202020696e6372656d656e74616c3a207b636f6c756d6e3a2069647d0a20207265706f72743a207b73716c3a207b636f6e6e656374696f6e3a206c6f63616c2c2071756572793a202273656c65637420636f756e74282a29206173206e2066726f6d206f7264657273227d2c206e656564733a205b636f70795d2c20736c613a207b77697468696e3a2031687d7d0a');
INSERT INTO public.bulletins VALUES ('findings', '[]');
INSERT INTO public.diagnoses VALUES (4, 1798521288226, 'missing_table', 'Missing table', 'Check whether the table was renamed or dropped, or is not made yet.', 'no such table: users');
INSERT INTO public.forecasts VALUES ('orders', 1798521287912, '1', 'extract', 1798521287929, 1798521287912, 1798521337687, 1798521354035, 1798521370889, 48.776180267333984, 65.51585388183594, 85.90298461914062, 0.005823158193379641, NULL, NULL, 3);
INSERT INTO public.forecasts VALUES ('orders', 1798521287912, '1', 'copy', 1798521287929, 1798521354035, 1798521385807, 1798521418841, 1798521464358, 41.51264572143555, 65.01000213623047, 101.80754089355469, 0.00816437043249607, NULL, NULL, 2);
INSERT INTO public.forecasts VALUES ('orders', 1798521287912, '1', 'report', 1798521287929, 1798521418841, 1798521437390, 1798521487692, 1798521556224, 41.51264572143555, 65.01000213623047, 101.80754089355469, 0.00816437043249607, 1798524887912, 0.974, 1);
INSERT INTO public.forecasts VALUES ('orders', 1798521287912, '1', '', 1798521287929, NULL, 1798521437390, 1798521487692, 1798521556224, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.forecasts VALUES ('broken', 1798521288106, '2', 'after', 1798521288144, NULL, NULL, NULL, NULL, 0.027457986027002335, 0.05073949694633484, 93.97738647460938, 0.08076275140047073, NULL, NULL, 1);
INSERT INTO public.forecasts VALUES ('broken', 1798521288106, '2', '', 1798521288144, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.forecasts VALUES ('held', 1798521290258, '5', 'it', 1798521290733, NULL, NULL, NULL, NULL, 0.013746792450547218, 0.024202270433306694, 0.03733007609844208, 0.04179120436310768, NULL, NULL, 1);
INSERT INTO public.forecasts VALUES ('held', 1798521290258, '5', '', 1798521290733, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.imported_attempts VALUES ('orders', 'extract', '', 1772323200000, 1, NULL, 1772323200000, 1772323260000, 0, 'success', '[]', NULL, NULL, '{"rows":"5"}', NULL, 1798521285956);
INSERT INTO public.imported_attempts VALUES ('orders', 'extract', '', 1772409600000, 1, NULL, 1772409600000, 1772409670000, 0, 'success', '[]', NULL, NULL, '{"rows":"6"}', NULL, 1798521285956);
INSERT INTO public.instances VALUES (1, 'extract', 0, 'trade', '[]', 'db', NULL, 'success', 1, 0, NULL, 1798521287961);
INSERT INTO public.instances VALUES (1, 'copy', 1, 'trade', '["extract"]', NULL, NULL, 'success', 1, 0, NULL, 1798521288003);
INSERT INTO public.instances VALUES (1, 'report', 2, 'trade', '["copy"]', NULL, 1798524887912, 'success', 1, 0, NULL, 1798521288036);
INSERT INTO public.instances VALUES (2, 'load', 0, NULL, '[]', NULL, NULL, 'failed', 1, 0, NULL, 1798521288135);
INSERT INTO public.instances VALUES (2, 'after', 1, NULL, '["load"]', NULL, NULL, 'blocked', 0, 0, NULL, 1798521288135);
INSERT INTO public.instances VALUES (4, 'it', 0, NULL, '[]', NULL, NULL, 'success', 1, 0, NULL, 1798521288199);
INSERT INTO public.instances VALUES (3, 'it', 0, NULL, '[]', NULL, NULL, 'success', 1, 0, NULL, 1798521288207);
INSERT INTO public.instances VALUES (5, 'it', 0, NULL, '[]', NULL, NULL, 'waiting', 0, 0, NULL, NULL);
INSERT INTO public.instances VALUES (6, 'invoice', 0, NULL, '[]', NULL, NULL, 'success', 1, 0, NULL, 1772413267000);
INSERT INTO public.lease VALUES (2, 'host:1', 0, 6, 7, 1, 1, 13);
INSERT INTO public.link_keys VALUES (1, '11b6d9f49ac4e30484e78bb7571f47083cded250bb48e9743f8588e58c66ad7d');
INSERT INTO public.logs VALUES (1, 0, 1798521287952, '\x65787472616374696e670a');
INSERT INTO public.logs VALUES (2, 0, 1798521287998, '\x77617465726d61726b3a20320a726f777320636f7069656420746f2060636f70696564603a20320a');
INSERT INTO public.logs VALUES (3, 0, 1798521288030, '\x7468652073746174656d656e74206f6e206c696e6520312067617665203120726f770a');
INSERT INTO public.logs VALUES (4, 0, 1798521288127, '\x6e6f2073756368207461626c653a2075736572730a');
INSERT INTO public.marks VALUES ('orders', 'copy', 1798521287912, 1, '{"definition":"a8a7f3b5fafc0eff27daf645","run":"1 2026-12-29T05:14:47.912Z","repeats":0,"serial":0,"scope":"c195a51e52e4cd65bfcfaf6d","from":{},"to":{"local/orders":{"Integer":2}},"rows":2}');
INSERT INTO public.preflight_memory VALUES (1, '{"connections":{"local":{"changed_at":null,"settings":"sqlite:local.db None","tables":{},"was_reached":false}},"since":{}}');
INSERT INTO public.previews VALUES (3, 1798521288036, '{"columns":[{"is_numeric":true,"name":"n"}],"rows":[["2"]],"total_rows":1}');
INSERT INTO public.release_files VALUES (1, '.landfallignore', '3d6d08199b5ef759b1d3b9d24197b66e296ef69b1ca671602dae877f9eb5958c', 22, 0);
INSERT INTO public.release_files VALUES (1, 'landfall.yaml', '992620d15085397b69101505041457b139aac7fec64e3f0f5dfed39b2d8d512e', 285, 0);
INSERT INTO public.release_files VALUES (1, 'workflows/broken.yaml', '62f071d450520e1cef181b0fa04e9fcc9b62dbbc27ae94edbeb9d17ed9654976', 100, 0);
INSERT INTO public.release_files VALUES (1, 'workflows/held.yaml', 'd98db16dfee69d98496eb32c6317877426ac50944a2df0b20a2e08fc856ec7ca', 29, 0);
INSERT INTO public.release_files VALUES (1, 'workflows/orders.yaml', 'e4da594365718ecad01bf2e5721a0851e1f7b17fe2ffcd016c8a24ee4cf7b75c', 392, 0);
INSERT INTO public.releases VALUES (1, 0, '69957327473440473eb0b22f6ce6d8f46cfc260dc4638e8df901f65bfed943ef', 1798521286916, 'landfall', '', NULL, '{}', '[]');
INSERT INTO public.replies VALUES (1, '{"Ok":{"published":{"release":{"id":1,"draft":false,"digest":"69957327473440473eb0b22f6ce6d8f46cfc260dc4638e8df901f65bfed943ef","created_at":1798521286916,"created_by":"landfall","note":"","restores":null,"kept":{},"problems":[]},"is_new":true}}}', 1798521286916);
INSERT INTO public.replies VALUES (2, '{"Ok":{"run":{"id":1,"workflow":"orders","tick":1798521287912,"period_start":1798521287912,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521287912,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}', 1798521287912);
INSERT INTO public.replies VALUES (3, '{"Ok":{"run":{"id":2,"workflow":"broken","tick":1798521288106,"period_start":1798521288106,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521288106,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}', 1798521288106);
INSERT INTO public.replies VALUES (4, '{"Ok":{"backfill":{"id":1,"new_runs":2,"reopened_runs":0,"kept_runs":0,"affected":[],"unconfirmed":[]}}}', 1798521288179);
INSERT INTO public.replies VALUES (5, '{"Ok":"done"}', 1798521290215);
INSERT INTO public.replies VALUES (6, '{"Ok":{"run":{"id":5,"workflow":"held","tick":1798521290258,"period_start":1798521290258,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521290258,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}', 1798521290258);
INSERT INTO public.replies VALUES (7, '{"Ok":{"pushed":{"workflows":1,"runs":1,"attempts":1,"ignored":[]}}}', 1798521290315);
INSERT INTO public.runs VALUES (1, 'orders', 1798521287912, 1798521287912, '2026-03-03', 'hand', 1, '{}', NULL, 'success', 1798521287912, '@local', 1798521287912, 1798521288036, NULL, NULL);
INSERT INTO public.runs VALUES (2, 'broken', 1798521288106, 1798521288106, '2026-03-03', 'hand', 1, '{}', NULL, 'failed', 1798521288106, '@local', 1798521288106, 1798521288135, NULL, NULL);
INSERT INTO public.runs VALUES (4, 'held', 1772409600000, 1772409600000, '2026-03-02', 'backfill', 1, '{}', 1, 'success', 1798521288179, '@local', 1798521288179, 1798521288199, NULL, NULL);
INSERT INTO public.runs VALUES (3, 'held', 1772323200000, 1772323200000, '2026-03-01', 'backfill', 1, '{}', 1, 'success', 1798521288179, '@local', 1798521288179, 1798521288207, NULL, NULL);
INSERT INTO public.runs VALUES (5, 'held', 1798521290258, 1798521290258, '2026-03-03', 'hand', 1, '{}', NULL, 'waiting', 1798521290258, '@local', NULL, NULL, NULL, NULL);
INSERT INTO public.runs VALUES (6, 'billing', 1772413200000, 1772413200000, '2026-03-02', 'hand', 1, '{}', NULL, 'success', 1798521290315, NULL, 1772413207000, 1772413267000, 'cron', '4711');
INSERT INTO public.silences OVERRIDING SYSTEM VALUE VALUES (1, '["task=\"none\""]', 1798521290353, 1798524890353, 'token:pusher', 'kept');
INSERT INTO public.sla_outcomes VALUES (1, 'report', 'orders', 'trade', 1798521287912, 1798524887912, 1798521288036);
INSERT INTO public.sources VALUES ('cron', '{"pools":{},"workflows":{"billing":{"name":"billing","schedule":null,"timezone":null,"owner":null,"paused":false,"max_active_runs":null,"takes_weights":false,"tasks":[{"name":"invoice","owner":null,"needs":[],"when":"all_succeeded","needs_past":false,"sensor":false,"copies":null,"pools":{},"priority":0,"retries":0,"retry_delay_s":0.0,"retry_backoff":null}]}}}', 1, 1798521290324, NULL, NULL, 1798521290315);
INSERT INTO public.tokens VALUES ('c6e5ef84a43a', '6f4af7b7b7dd03454908244af8e64aa3ae7f10d053bf57d59b895731655f3536', 'api', 'pusher', NULL, '["admin"]', 1798521290286, '@local', NULL, NULL, 1798521290309);
INSERT INTO public.users VALUES ('alice', '$argon2id$v=19$m=19456,t=2,p=1$u1V/k59pIO/KymG38M+yEg$ve5Y1rgDVQgVnol5EhMUJObasE0D7rvjW6mTTx1CQXc', '["admin"]', 1798521287881, '@local');
INSERT INTO public.workers VALUES ('node', 1798521286427, 'host', '/srv/project/.landfall/worker-1', 'boot:1:1', '0.1.0', '{"*":16}', 1073741824, 'stopped', NULL, NULL, NULL, 1798521296454, 1798521326454, '{"cpu":0.38154614,"memory_total":25273536512,"memory_free":24610803712,"disk_total":270553174016,"disk_free":75762462720}');
INSERT INTO public.workflows VALUES ('broken', 1798521286916, 1798521286916, NULL, NULL, NULL);
INSERT INTO public.workflows VALUES ('orders', 1798521286916, 1798521286916, NULL, NULL, NULL);
INSERT INTO public.workflows VALUES ('held', 1798521286916, 1798521286916, NULL, NULL, '@local');
INSERT INTO public.workflows VALUES ('billing', 1798521290315, 1798521290315, NULL, NULL, NULL);
SELECT pg_catalog.setval('public.audit_id_seq', 9, true);
SELECT pg_catalog.setval('public.inbox_id_seq', 7, true);
SELECT pg_catalog.setval('public.silences_id_seq', 1, true);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.acknowledgements
    ADD CONSTRAINT acknowledgements_pkey PRIMARY KEY (alert);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.assignments
    ADD CONSTRAINT assignments_pkey PRIMARY KEY (attempt);
ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.backfills
    ADD CONSTRAINT backfills_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.boosts
    ADD CONSTRAINT boosts_pkey PRIMARY KEY (workflow, task);
ALTER TABLE ONLY public.bulletins
    ADD CONSTRAINT bulletins_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.delivery_tries
    ADD CONSTRAINT delivery_tries_pkey PRIMARY KEY (delivery, number);
ALTER TABLE ONLY public.diagnoses
    ADD CONSTRAINT diagnoses_pkey PRIMARY KEY (attempt);
ALTER TABLE ONLY public.forecasts
    ADD CONSTRAINT forecasts_pkey PRIMARY KEY (workflow, scheduled_at, task, run, as_of);
ALTER TABLE ONLY public.imported_attempts
    ADD CONSTRAINT imported_attempts_pkey PRIMARY KEY (workflow, scheduled_at, run, task, attempt);
ALTER TABLE ONLY public.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (run, task);
ALTER TABLE ONLY public.link_keys
    ADD CONSTRAINT link_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.log_matches
    ADD CONSTRAINT log_matches_pkey PRIMARY KEY (attempt, rule);
ALTER TABLE ONLY public.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (attempt, start);
ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (workflow, task, tick, run);
ALTER TABLE ONLY public.peaks
    ADD CONSTRAINT peaks_pkey PRIMARY KEY (workflow, task);
ALTER TABLE ONLY public.preflight_memory
    ADD CONSTRAINT preflight_memory_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.previews
    ADD CONSTRAINT previews_pkey PRIMARY KEY (attempt);
ALTER TABLE ONLY public.release_files
    ADD CONSTRAINT release_files_pkey PRIMARY KEY (release, path);
ALTER TABLE ONLY public.releases
    ADD CONSTRAINT releases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.renames
    ADD CONSTRAINT renames_pkey PRIMARY KEY (release, step);
ALTER TABLE ONLY public.replies
    ADD CONSTRAINT replies_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (attempt);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sent_reports
    ADD CONSTRAINT sent_reports_pkey PRIMARY KEY (report_key);
ALTER TABLE ONLY public.silences
    ADD CONSTRAINT silences_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sla_outcomes
    ADD CONSTRAINT sla_outcomes_pkey PRIMARY KEY (run, task);
ALTER TABLE ONLY public.sources
    ADD CONSTRAINT sources_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_digest_key UNIQUE (digest);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.workflows
    ADD CONSTRAINT workflows_pkey PRIMARY KEY (name);
CREATE UNIQUE INDEX a_tick_runs_once ON public.runs USING btree (workflow, tick) WHERE (origin = ANY (ARRAY['schedule'::text, 'backfill'::text]));
CREATE INDEX alerts_by_age ON public.alerts USING btree (since, id);
CREATE INDEX alerts_open ON public.alerts USING btree (is_open, ended_at, since, id);
CREATE INDEX attempts_by_end ON public.attempts USING btree (ended_at);
CREATE INDEX attempts_by_instance ON public.attempts USING btree (run, task, number);
CREATE INDEX attempts_unsuccessful ON public.attempts USING btree (ended_at) WHERE (status = ANY (ARRAY['failed'::text, 'timed_out'::text, 'lost'::text]));
CREATE INDEX audit_by_actor ON public.audit USING btree (actor, id);
CREATE INDEX audit_by_age ON public.audit USING btree (at);
CREATE INDEX deliveries_by_key ON public.deliveries USING btree (dedup_key);
CREATE INDEX deliveries_by_status ON public.deliveries USING btree (status, due_at);
CREATE INDEX delivery_tries_by_age ON public.delivery_tries USING btree (started_at);
CREATE INDEX diagnoses_by_age ON public.diagnoses USING btree (written_at);
CREATE INDEX forecasts_by_age ON public.forecasts USING btree (as_of);
CREATE INDEX imported_attempts_by_age ON public.imported_attempts USING btree (imported_at);
CREATE INDEX instances_by_deadline ON public.instances USING btree (deadline) WHERE (deadline IS NOT NULL);
CREATE INDEX instances_set_back ON public.instances USING btree (ended_at) WHERE (state = ANY (ARRAY['blocked'::text, 'cancelled'::text, 'failed'::text]));
CREATE INDEX log_matches_by_age ON public.log_matches USING btree (written_at);
CREATE INDEX login_failures_by_address ON public.login_failures USING btree (address);
CREATE INDEX login_failures_by_name ON public.login_failures USING btree (name_digest);
CREATE INDEX logs_by_age ON public.logs USING btree (written_at);
CREATE INDEX marks_by_run ON public.marks USING btree (run);
CREATE INDEX previews_by_age ON public.previews USING btree (written_at);
CREATE INDEX release_files_by_digest ON public.release_files USING btree (digest);
CREATE INDEX runs_by_backfill ON public.runs USING btree (backfill) WHERE (backfill IS NOT NULL);
CREATE INDEX runs_by_creation ON public.runs USING btree (created_at);
CREATE INDEX runs_by_date ON public.runs USING btree (workflow, ds);
CREATE INDEX runs_by_end ON public.runs USING btree (ended_at);
CREATE UNIQUE INDEX runs_by_external_id ON public.runs USING btree (workflow, external_id, source) WHERE (external_id IS NOT NULL);
CREATE INDEX runs_by_release ON public.runs USING btree (release);
CREATE INDEX runs_by_tick ON public.runs USING btree (workflow, tick);
CREATE INDEX silences_by_end ON public.silences USING btree (ends_at);
CREATE INDEX sla_outcomes_by_deadline ON public.sla_outcomes USING btree (deadline, run, task);
CREATE INDEX sla_outcomes_by_task ON public.sla_outcomes USING btree (workflow, task, deadline);
CREATE INDEX tokens_by_user ON public.tokens USING btree (user_name);
ALTER TABLE ONLY public.acknowledgements
    ADD CONSTRAINT acknowledgements_alert_fkey FOREIGN KEY (alert) REFERENCES public.alerts(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.delivery_tries
    ADD CONSTRAINT delivery_tries_delivery_fkey FOREIGN KEY (delivery) REFERENCES public.deliveries(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_user_name_fkey FOREIGN KEY (user_name) REFERENCES public.users(name) ON DELETE CASCADE;
