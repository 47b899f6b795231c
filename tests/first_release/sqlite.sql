BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO "_sqlx_migrations" VALUES(1,'scheduler','2026-12-29 05:14:35',1,X'1FFA5E89FF1E3DE32C1118827533D5AE4A27942C7714905F563C9C894BF5CD00DFE4447329F7DED584E97AE70B1249E1',4659412);
INSERT INTO "_sqlx_migrations" VALUES(2,'access','2026-12-29 05:14:35',1,X'FF4CB4FFC8810D9DCB19C110DE2FDE2F35BDBC808D07E285E8526997BA721E8BEA8276502CAFC785F449979C3EF9C968',1821770);
INSERT INTO "_sqlx_migrations" VALUES(3,'alerting','2026-12-29 05:14:35',1,X'FA06C560E2ED2C743359EEF52A4D792E0E04443055FE994100BD234DC683B585A7C8AB6DCB60B59536A46726FF0B37C8',3392460);
INSERT INTO "_sqlx_migrations" VALUES(4,'forecasts','2026-12-29 05:14:35',1,X'6965C5DD1330C0835E15FD370D4311F091816DB2A4510F43A2FD3B964E1427190E86C9B788B4D3F44A6C295AC4AE77D1',1830797);
INSERT INTO "_sqlx_migrations" VALUES(5,'monitoring','2026-12-29 05:14:35',1,X'A0F2675F6EDD05B9BF02A0935FE53A8A93E1A0015DC1F9B16F0EB6689F3FC84A083922F97E2A3677EB8EB1696293D024',2312900);
INSERT INTO "_sqlx_migrations" VALUES(6,'cluster','2026-12-29 05:14:35',1,X'866B28BCC709DF1EE1ACF59B6F34AAAB047B3A93509E63A7B15EB9270469D0CEA9114B941CCAF243E5FD7178F3D56C52',2595027);
INSERT INTO "_sqlx_migrations" VALUES(7,'preflight','2026-12-29 05:14:35',1,X'88E1BD8CEB533C36DCCBC6C4BE8DB6767207DB3433C97232FF236555E478C7D00C09110E087F9338980824D8E3050A48',1149742);
INSERT INTO "_sqlx_migrations" VALUES(8,'marks','2026-12-29 05:14:35',1,X'A6CB1BB33816ABA68C7FB85A75BBC791E064CA7E3243F7DFA71067CD6DA32CF5946D53332D0B8A7889BF3B05185878AF',1508484);
INSERT INTO "_sqlx_migrations" VALUES(9,'pages','2026-12-29 05:14:35',1,X'5B3B8B2CCA381C447B821C0528DA294CAEE71E335C2A1DC948B35F214400ED5B94F5964EEB369C09A4E14937CD7D4B0B',1580408);
INSERT INTO "_sqlx_migrations" VALUES(10,'sources','2026-12-29 05:14:35',1,X'1CAF738874BFEF6D2E65A8906BD6B3F0381B4E374D78CE0C952766CE451A5F9A4410FA61AABC600BB6EA6535DBFADD8B',2936466);
CREATE TABLE acknowledgements (
    alert TEXT PRIMARY KEY REFERENCES alerts (id) ON DELETE CASCADE,
    made_at BIGINT NOT NULL,
    made_by TEXT NOT NULL,
    comment TEXT NOT NULL
);
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    labels TEXT NOT NULL,
    annotations TEXT NOT NULL,
    since BIGINT NOT NULL,
    ended_at BIGINT,
    -- It fires, or someone has yet to hear of its end.
    is_open BIGINT NOT NULL,
    -- Who has been told what, as JSON.
    routing TEXT NOT NULL
);
INSERT INTO "alerts" VALUES('82d5f46256ff76a9','{"alertname":"TaskBlocked","root_cause":"broken/load","run":"2","severity":"warning","task":"after","workflow":"broken"}','{"cause":"broken/load has failed: Missing table","cause_zh":"broken/load 已失败：表不存在","link":"/runs/2","remedy":"Once broken/load can succeed, clear it. What it blocks then runs by itself.","remedy_zh":"修复 broken/load 后将其重跑（clear），被阻塞的任务会自动继续。"}',1798521276887,NULL,1,'{"replaced":false,"told":[],"worsenings":0,"worst_level":0,"worst_severity":"warning"}');
INSERT INTO "alerts" VALUES('d8daadf76910847b','{"alertname":"TaskFailed","root_cause":"broken/load","run":"2","severity":"warning","task":"load","workflow":"broken"}','{"cause":"Missing table","cause_zh":"表不存在","link":"/runs/2","log":"no such table: users","remedy":"Check whether the table was renamed or dropped, or is not made yet.","remedy_zh":"请检查该表是否已被改名、删除或尚未创建。","replaces":"TaskSlow","summary":"Attempt 1 failed, and no retry is left: exited with status 3.","summary_zh":"第 1 次尝试失败，不再重试：exited with status 3。"}',1798521276887,NULL,1,'{"replaced":false,"told":[],"worsenings":0,"worst_level":0,"worst_severity":"warning"}');
CREATE TABLE assignments (
    attempt BIGINT PRIMARY KEY,
    worker TEXT NOT NULL,
    session BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    number BIGINT NOT NULL,
    release BIGINT NOT NULL,
    worker TEXT NOT NULL,
    status TEXT NOT NULL,
    stop TEXT,
    ready_at BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    exit_code BIGINT,
    message TEXT,
    peak_memory BIGINT,
    cpu_time BIGINT,
    row_count BIGINT,
    outputs TEXT NOT NULL,
    features TEXT NOT NULL
);
INSERT INTO "attempts" VALUES(1,1,'extract',1,1,'local','success',NULL,1798521276536,1798521276536,1798521276548,0,NULL,28467200,1,7,'{"rows":"7"}','{"pool_load":"1","task_type":"shell","task_version":"vdfec0f69","worker_load":"1"}');
INSERT INTO "attempts" VALUES(2,1,'copy',1,1,'local','success',NULL,1798521276548,1798521276548,1798521276572,0,NULL,50257920,15,2,'{"bytes":"16","rows":"2","watermark":"2"}','{"aggregates":"0","joins":"0","tables":"2","task_type":"sync","task_version":"vec8a39d5","upstream_rows":"7","worker_load":"1"}');
INSERT INTO "attempts" VALUES(3,1,'report',1,1,'local','success',NULL,1798521276572,1798521276572,1798521276592,0,NULL,47661056,11,1,'{"n":"2"}','{"aggregates":"1","joins":"0","tables":"1","task_type":"sql","task_version":"vca8642c2","upstream_bytes":"16","upstream_rows":"2","worker_load":"1"}');
INSERT INTO "attempts" VALUES(4,2,'load',1,1,'local','failed',NULL,1798521276642,1798521276642,1798521276647,3,'exited with status 3',28467200,0,NULL,'{}','{"task_type":"shell","task_version":"vfb8f9459","worker_load":"1"}');
INSERT INTO "attempts" VALUES(5,4,'it',1,1,'local','success',NULL,1798521276694,1798521276694,1798521276712,0,NULL,28467200,0,NULL,'{}','{"task_type":"shell","task_version":"v7c189b0b","worker_load":"1"}');
INSERT INTO "attempts" VALUES(6,3,'it',1,1,'local','success',NULL,1798521276694,1798521276694,1798521276712,0,NULL,28467200,0,NULL,'{}','{"task_type":"shell","task_version":"v7c189b0b","worker_load":"2"}');
INSERT INTO "attempts" VALUES(7,6,'invoice',1,1,'cron','success',NULL,1772413200000,1772413207000,1772413267000,NULL,NULL,NULL,NULL,NULL,'{}','{}');
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at BIGINT NOT NULL,
    actor TEXT,
    token TEXT,
    address TEXT NOT NULL,
    action TEXT NOT NULL,
    path TEXT NOT NULL,
    request TEXT,
    status BIGINT,
    detail TEXT
);
INSERT INTO "audit" VALUES(1,1798521275876,'@local',NULL,'127.0.0.1','add_user','/api/v1/users',NULL,201,'alice, with admin');
INSERT INTO "audit" VALUES(2,1798521276533,'@local',NULL,'127.0.0.1','trigger_run','/api/v1/workflows/orders/runs','{"ds":"2026-03-03","params":{},"alone":false}',201,'run 1');
INSERT INTO "audit" VALUES(3,1798521276639,'@local',NULL,'127.0.0.1','trigger_run','/api/v1/workflows/broken/runs','{"ds":"2026-03-03","params":{},"alone":false}',201,'run 2');
INSERT INTO "audit" VALUES(4,1798521276690,'@local',NULL,'127.0.0.1','start_backfill','/api/v1/workflows/held/backfills','{"from":"2026-03-01","to":"2026-03-02","oldest_first":false,"existing":"rerun","release":null,"confirm":false,"dry_run":false}',201,NULL);
INSERT INTO "audit" VALUES(5,1798521278728,'@local',NULL,'127.0.0.1','pause_workflow','/api/v1/workflows/held/pause',NULL,200,NULL);
INSERT INTO "audit" VALUES(6,1798521278756,'@local',NULL,'127.0.0.1','trigger_run','/api/v1/workflows/held/runs','{"ds":"2026-03-03","params":{},"alone":false}',201,'run 5');
INSERT INTO "audit" VALUES(7,1798521278778,'@local',NULL,'127.0.0.1','create_token','/api/v1/tokens','{"name":"pusher","user":null,"roles":["admin"],"expires_in":"never"}',201,'token 3b33661409ee, with admin');
INSERT INTO "audit" VALUES(8,1798521278798,'token:pusher','3b33661409ee','127.0.0.1','push_to_source','/api/v1/sources/cron/push',NULL,200,'workflows: 1, runs: 1, attempts: 1');
INSERT INTO "audit" VALUES(9,1798521278828,'token:pusher','3b33661409ee','127.0.0.1','create_silence','/api/v1/silences','{"matchers":["task=none"],"duration":"1h","comment":"kept"}',201,'silence 1');
CREATE TABLE backfills (
    id BIGINT PRIMARY KEY,
    workflow TEXT NOT NULL,
    first_ds TEXT NOT NULL,
    last_ds TEXT NOT NULL,
    oldest_first BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    cancelled_at BIGINT
);
INSERT INTO "backfills" VALUES(1,'held','2026-03-01','2026-03-02',0,1798521276694,'@local',NULL);
CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    staged_at BIGINT NOT NULL,
    contents BLOB NOT NULL
);
INSERT INTO "blobs" VALUES('3d6d08199b5ef759b1d3b9d24197b66e296ef69b1ca671602dae877f9eb5958c',1798521275568,X'6C6F63616C2E64622A0A2A2E6C6F670A2A2E6373760A');
INSERT INTO "blobs" VALUES('62f071d450520e1cef181b0fa04e9fcc9b62dbbc27ae94edbeb9d17ed9654976',1798521275568,X'7461736B733A0A20206C6F61643A207B7368656C6C3A20226563686F206E6F2073756368207461626C653A2075736572733B20657869742033227D0A202061667465723A207B7368656C6C3A202274727565222C206E656564733A205B6C6F61645D7D0A');
INSERT INTO "blobs" VALUES('992620d15085397b69101505041457b139aac7fec64e3f0f5dfed39b2d8d512e',1798521275568,X'74696D657A6F6E653A205554430A726574656E74696F6E3A207B686973746F72793A203336353030642C206C6F67733A203336353030642C20666F726563617374733A203336353030642C20616C657274733A203336353030647D0A706F6F6C733A207B64623A20327D0A636F6E6E656374696F6E733A0A20206C6F63616C3A207B75726C3A202273716C6974653A6C6F63616C2E6462227D0A736F75726365733A0A202063726F6E3A207B7D0A616C657274696E673A0A20207265636569766572733A207B6F70733A207B776562686F6F6B3A207B75726C3A2022687474703A2F2F3132372E302E302E313A392F227D7D7D0A2020726F7574653A207B72656365697665723A206F70732C2067726F75705F776169743A2031687D0A');
INSERT INTO "blobs" VALUES('d98db16dfee69d98496eb32c6317877426ac50944a2df0b20a2e08fc856ec7ca',1798521275568,X'7461736B733A207B69743A207B7368656C6C3A202274727565227D7D0A');
INSERT INTO "blobs" VALUES('e4da594365718ecad01bf2e5721a0851e1f7b17fe2ffcd016c8a24ee4cf7b75c',1798521275568,X'6F776E65723A2074726164650A7461736B733A0A2020657874726163743A207B7368656C6C3A20226563686F2065787472616374696E673B206563686F20726F77733D37203E3E20244C414E4446414C4C5F4F5554505554222C20706F6F6C3A2064627D0A2020636F70793A0A202020206E656564733A205B657874726163745D0A2020202073796E633A0A20202020202066726F6D3A207B636F6E6E656374696F6E3A206C6F63616C2C207461626C653A206F72646572737D0A202020202020746F3A207B636F6E6E656374696F6E3A206C6F63616C2C207461626C653A20636F706965642C206D6F64653A207570736572747D0A202020202020696E6372656D656E74616C3A207B636F6C756D6E3A2069647D0A20207265706F72743A207B73716C3A207B636F6E6E656374696F6E3A206C6F63616C2C2071756572793A202273656C65637420636F756E74282A29206173206E2066726F6D206F7264657273227D2C206E656564733A205B636F70795D2C20736C613A207B77697468696E3A2031687D7D0A');
CREATE TABLE boosts (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    until BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    PRIMARY KEY (workflow, task)
);
CREATE TABLE bulletins (
    subject TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE deliveries (
    id BIGINT PRIMARY KEY,
    dedup_key TEXT NOT NULL,
    recipient TEXT NOT NULL,
    channel TEXT NOT NULL,
    made_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    tries BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    error TEXT,
    fell_back BIGINT NOT NULL,
    message TEXT NOT NULL
);
CREATE TABLE delivery_tries (
    delivery BIGINT NOT NULL REFERENCES deliveries (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    destination TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    error TEXT,
    PRIMARY KEY (delivery, number)
);
CREATE TABLE diagnoses (
    attempt BIGINT PRIMARY KEY,
    written_at BIGINT NOT NULL,
    rule TEXT,
    summary TEXT,
    remedy TEXT,
    excerpt TEXT NOT NULL
);
INSERT INTO "diagnoses" VALUES(4,1798521276840,'missing_table','Missing table','Check whether the table was renamed or dropped, or is not made yet.','no such table: users');
CREATE TABLE forecasts (
    workflow TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    run TEXT NOT NULL,
    task TEXT NOT NULL,
    as_of BIGINT NOT NULL,
    start_p50 BIGINT,
    end_p10 BIGINT,
    end_p50 BIGINT,
    end_p90 BIGINT,
    duration_p10 DOUBLE PRECISION,
    duration_p50 DOUBLE PRECISION,
    duration_p90 DOUBLE PRECISION,
    failure_probability DOUBLE PRECISION,
    deadline BIGINT,
    on_time_probability DOUBLE PRECISION,
    priority BIGINT,
    PRIMARY KEY (workflow, scheduled_at, task, run, as_of)
) WITHOUT ROWID;
INSERT INTO "forecasts" VALUES('held',1798521278759,'5','',1798521279241,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "forecasts" VALUES('held',1798521278759,'5','it',1798521279241,NULL,NULL,NULL,NULL,1.38207394629716873168e-02,1.79999992251396179199e-02,2.29124929755926132202e-02,4.17912043631076812744e-02,NULL,NULL,1);
CREATE TABLE imported_attempts (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    run TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    ready_at BIGINT,
    started_at BIGINT,
    ended_at BIGINT,
    timed BIGINT NOT NULL,
    status TEXT NOT NULL,
    upstream TEXT NOT NULL,
    pool TEXT,
    deadline BIGINT,
    features TEXT NOT NULL,
    peak_memory BIGINT,
    imported_at BIGINT NOT NULL,
    PRIMARY KEY (workflow, scheduled_at, run, task, attempt)
) WITHOUT ROWID;
INSERT INTO "imported_attempts" VALUES('orders','extract','',1772323200000,1,NULL,1772323200000,1772323260000,0,'success','[]',NULL,NULL,'{"rows":"5"}',NULL,1798521275523);
INSERT INTO "imported_attempts" VALUES('orders','extract','',1772409600000,1,NULL,1772409600000,1772409670000,0,'success','[]',NULL,NULL,'{"rows":"6"}',NULL,1798521275523);
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    body TEXT NOT NULL
);
CREATE TABLE instances (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    position BIGINT NOT NULL,
    owner TEXT,
    upstream TEXT NOT NULL,
    pool TEXT,
    deadline BIGINT,
    state TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    not_before BIGINT,
    ended_at BIGINT,
    PRIMARY KEY (run, task)
) WITHOUT ROWID;
INSERT INTO "instances" VALUES(1,'copy',1,'trade','["extract"]',NULL,NULL,'success',1,0,NULL,1798521276572);
INSERT INTO "instances" VALUES(1,'extract',0,'trade','[]','db',NULL,'success',1,0,NULL,1798521276548);
INSERT INTO "instances" VALUES(1,'report',2,'trade','["copy"]',NULL,1798524876536,'success',1,0,NULL,1798521276592);
INSERT INTO "instances" VALUES(2,'after',1,NULL,'["load"]',NULL,NULL,'blocked',0,0,NULL,1798521276647);
INSERT INTO "instances" VALUES(2,'load',0,NULL,'[]',NULL,NULL,'failed',1,0,NULL,1798521276647);
INSERT INTO "instances" VALUES(3,'it',0,NULL,'[]',NULL,NULL,'success',1,0,NULL,1798521276712);
INSERT INTO "instances" VALUES(4,'it',0,NULL,'[]',NULL,NULL,'success',1,0,NULL,1798521276712);
INSERT INTO "instances" VALUES(5,'it',0,NULL,'[]',NULL,NULL,'waiting',0,0,NULL,NULL);
INSERT INTO "instances" VALUES(6,'invoice',0,NULL,'[]',NULL,NULL,'success',1,0,NULL,1772413267000);
CREATE TABLE lease (
    epoch BIGINT NOT NULL,
    holder TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The last ids given out, so that none is reused after retention.
    last_run BIGINT NOT NULL,
    last_attempt BIGINT NOT NULL,
    last_release BIGINT NOT NULL,
    last_backfill BIGINT NOT NULL
, revision BIGINT NOT NULL DEFAULT 0);
INSERT INTO "lease" VALUES(2,'host:1',0,6,7,1,1,12);
CREATE TABLE link_keys (
    id BIGINT PRIMARY KEY,
    secret TEXT NOT NULL
);
INSERT INTO "link_keys" VALUES(1,'9d0c8a87483b497097a72eaaec590db164239b51e6df7c818e07f49b61131423');
CREATE TABLE log_matches (
    attempt BIGINT NOT NULL,
    rule TEXT NOT NULL,
    written_at BIGINT NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (attempt, rule)
);
CREATE TABLE login_failures (
    name_digest TEXT NOT NULL,
    address TEXT NOT NULL,
    at BIGINT NOT NULL
);
CREATE TABLE logs (
    attempt BIGINT NOT NULL,
    start BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (attempt, start)
);
INSERT INTO "logs" VALUES(1,0,1798521276547,X'65787472616374696E670A');
INSERT INTO "logs" VALUES(2,0,1798521276570,X'77617465726D61726B3A20320A726F777320636F7069656420746F2060636F70696564603A20320A');
INSERT INTO "logs" VALUES(3,0,1798521276590,X'7468652073746174656D656E74206F6E206C696E6520312067617665203120726F770A');
INSERT INTO "logs" VALUES(4,0,1798521276647,X'6E6F2073756368207461626C653A2075736572730A');
CREATE TABLE marks (
    -- Empty for a test run.
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    tick BIGINT NOT NULL,
    run BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workflow, task, tick, run)
);
INSERT INTO "marks" VALUES('orders','copy',1798521276536,1,'{"definition":"a8a7f3b5fafc0eff27daf645","run":"1 2026-12-29T05:14:36.536Z","repeats":0,"serial":0,"scope":"c195a51e52e4cd65bfcfaf6d","from":{},"to":{"local/orders":{"Integer":2}},"rows":2}');
CREATE TABLE peaks (
    workflow TEXT NOT NULL,
    task TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    noted_at BIGINT NOT NULL,
    PRIMARY KEY (workflow, task)
);
CREATE TABLE preflight_memory (
    id BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);
INSERT INTO "preflight_memory" VALUES(1,'{"connections":{"local":{"changed_at":null,"settings":"sqlite:local.db None","tables":{},"was_reached":false}},"since":{}}');
CREATE TABLE previews (
    attempt BIGINT PRIMARY KEY,
    written_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
INSERT INTO "previews" VALUES(3,1798521276592,'{"columns":[{"is_numeric":true,"name":"n"}],"rows":[["2"]],"total_rows":1}');
CREATE TABLE release_files (
    release BIGINT NOT NULL,
    path TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    executable BIGINT NOT NULL,
    PRIMARY KEY (release, path)
) WITHOUT ROWID;
INSERT INTO "release_files" VALUES(1,'.landfallignore','3d6d08199b5ef759b1d3b9d24197b66e296ef69b1ca671602dae877f9eb5958c',22,0);
INSERT INTO "release_files" VALUES(1,'landfall.yaml','992620d15085397b69101505041457b139aac7fec64e3f0f5dfed39b2d8d512e',285,0);
INSERT INTO "release_files" VALUES(1,'workflows/broken.yaml','62f071d450520e1cef181b0fa04e9fcc9b62dbbc27ae94edbeb9d17ed9654976',100,0);
INSERT INTO "release_files" VALUES(1,'workflows/held.yaml','d98db16dfee69d98496eb32c6317877426ac50944a2df0b20a2e08fc856ec7ca',29,0);
INSERT INTO "release_files" VALUES(1,'workflows/orders.yaml','e4da594365718ecad01bf2e5721a0851e1f7b17fe2ffcd016c8a24ee4cf7b75c',392,0);
CREATE TABLE releases (
    id BIGINT PRIMARY KEY,
    draft BIGINT NOT NULL,
    digest TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    note TEXT NOT NULL,
    restores BIGINT,
    kept TEXT NOT NULL,
    problems TEXT NOT NULL
);
INSERT INTO "releases" VALUES(1,0,'69957327473440473eb0b22f6ce6d8f46cfc260dc4638e8df901f65bfed943ef',1798521275583,'landfall','',NULL,'{}','[]');
CREATE TABLE renames (
    release BIGINT NOT NULL,
    step BIGINT NOT NULL,
    old_workflow TEXT NOT NULL,
    old_task TEXT,
    new_workflow TEXT NOT NULL,
    new_task TEXT,
    PRIMARY KEY (release, step)
);
CREATE TABLE replies (
    id BIGINT PRIMARY KEY,
    body TEXT NOT NULL,
    written_at BIGINT NOT NULL
);
INSERT INTO "replies" VALUES(1,'{"Ok":{"published":{"release":{"id":1,"draft":false,"digest":"69957327473440473eb0b22f6ce6d8f46cfc260dc4638e8df901f65bfed943ef","created_at":1798521275583,"created_by":"landfall","note":"","restores":null,"kept":{},"problems":[]},"is_new":true}}}',1798521275583);
INSERT INTO "replies" VALUES(2,'{"Ok":{"run":{"id":1,"workflow":"orders","tick":1798521276536,"period_start":1798521276536,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521276536,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}',1798521276536);
INSERT INTO "replies" VALUES(3,'{"Ok":{"run":{"id":2,"workflow":"broken","tick":1798521276642,"period_start":1798521276642,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521276642,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}',1798521276642);
INSERT INTO "replies" VALUES(4,'{"Ok":{"backfill":{"id":1,"new_runs":2,"reopened_runs":0,"kept_runs":0,"affected":[],"unconfirmed":[]}}}',1798521276694);
INSERT INTO "replies" VALUES(5,'{"Ok":"done"}',1798521278732);
INSERT INTO "replies" VALUES(6,'{"Ok":{"run":{"id":5,"workflow":"held","tick":1798521278759,"period_start":1798521278759,"ds":"2026-03-03","origin":"hand","release":1,"params":{},"backfill":null,"state":"waiting","created_at":1798521278759,"created_by":"@local","started_at":null,"ended_at":null,"source":null,"external_id":null}}}',1798521278759);
INSERT INTO "replies" VALUES(7,'{"Ok":{"pushed":{"workflows":1,"runs":1,"attempts":1,"ignored":[]}}}',1798521278806);
CREATE TABLE results (
    attempt BIGINT PRIMARY KEY,
    ended_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    workflow TEXT NOT NULL,
    tick BIGINT NOT NULL,
    period_start BIGINT NOT NULL,
    ds TEXT NOT NULL,
    origin TEXT NOT NULL,
    release BIGINT NOT NULL,
    params TEXT NOT NULL,
    backfill BIGINT,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT,
    started_at BIGINT,
    ended_at BIGINT
, source TEXT, external_id TEXT);
INSERT INTO "runs" VALUES(1,'orders',1798521276536,1798521276536,'2026-03-03','hand',1,'{}',NULL,'success',1798521276536,'@local',1798521276536,1798521276592,NULL,NULL);
INSERT INTO "runs" VALUES(2,'broken',1798521276642,1798521276642,'2026-03-03','hand',1,'{}',NULL,'failed',1798521276642,'@local',1798521276642,1798521276647,NULL,NULL);
INSERT INTO "runs" VALUES(3,'held',1772323200000,1772323200000,'2026-03-01','backfill',1,'{}',1,'success',1798521276694,'@local',1798521276694,1798521276712,NULL,NULL);
INSERT INTO "runs" VALUES(4,'held',1772409600000,1772409600000,'2026-03-02','backfill',1,'{}',1,'success',1798521276694,'@local',1798521276694,1798521276712,NULL,NULL);
INSERT INTO "runs" VALUES(5,'held',1798521278759,1798521278759,'2026-03-03','hand',1,'{}',NULL,'waiting',1798521278759,'@local',NULL,NULL,NULL,NULL);
INSERT INTO "runs" VALUES(6,'billing',1772413200000,1772413200000,'2026-03-02','hand',1,'{}',NULL,'success',1798521278806,NULL,1772413207000,1772413267000,'cron','4711');
CREATE TABLE sent_reports (
    report_key TEXT PRIMARY KEY,
    sent_at BIGINT NOT NULL
);
CREATE TABLE silences (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    matchers TEXT NOT NULL,
    starts_at BIGINT NOT NULL,
    ends_at BIGINT NOT NULL,
    made_by TEXT NOT NULL,
    comment TEXT NOT NULL
);
INSERT INTO "silences" VALUES(1,'["task=\"none\""]',1798521278832,1798524878832,'token:pusher','kept');
CREATE TABLE sla_outcomes (
    run BIGINT NOT NULL,
    task TEXT NOT NULL,
    workflow TEXT NOT NULL,
    owner TEXT,
    scheduled_at BIGINT NOT NULL,
    deadline BIGINT NOT NULL,
    landed_at BIGINT,
    PRIMARY KEY (run, task)
) WITHOUT ROWID;
INSERT INTO "sla_outcomes" VALUES(1,'report','orders','trade',1798521276536,1798524876536,1798521276592);
CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    -- Its workflows and pools, as JSON, and how often they have changed.
    structure TEXT NOT NULL DEFAULT '{}',
    revision BIGINT NOT NULL DEFAULT 0,
    heard_at BIGINT,
    problem TEXT,
    -- By the source's own clock: what changed before this has been read.
    read_until BIGINT,
    backdated_at BIGINT
);
INSERT INTO "sources" VALUES('cron','{"pools":{},"workflows":{"billing":{"name":"billing","schedule":null,"timezone":null,"owner":null,"paused":false,"max_active_runs":null,"takes_weights":false,"tasks":[{"name":"invoice","owner":null,"needs":[],"when":"all_succeeded","needs_past":false,"sensor":false,"copies":null,"pools":{},"priority":0,"retries":0,"retry_delay_s":0.0,"retry_backoff":null}]}}}',1,1798521278811,NULL,NULL,1798521278806);
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    user_name TEXT REFERENCES users (name) ON DELETE CASCADE,
    roles TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT,
    last_used_at BIGINT
);
INSERT INTO "tokens" VALUES('3b33661409ee','ba72719448162b0abb366dd6756f10a55bc532fe50cd3a179ff52b5967a80e8e','api','pusher',NULL,'["admin"]',1798521278780,'@local',NULL,NULL,1798521278798);
CREATE TABLE users (
    name TEXT PRIMARY KEY,
    password_hash TEXT NOT NULL,
    roles TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL
);
INSERT INTO "users" VALUES('alice','$argon2id$v=19$m=19456,t=2,p=1$tAhFH+6xZSJgvyr6tMhxvw$VvNQrSoMSvRvSbS67l9ayxGSiAtbr/Yp0UxzMeqgjWo','["admin"]',1798521276519,'@local');
CREATE TABLE workers (
    name TEXT PRIMARY KEY,
    -- Grows at each registration. What was assigned in an earlier session is lost.
    session BIGINT NOT NULL,
    host TEXT NOT NULL,
    folder TEXT NOT NULL,
    -- Tells this folder, since this boot, from any other.
    place TEXT NOT NULL,
    version TEXT NOT NULL,
    slots TEXT NOT NULL,
    least_memory BIGINT NOT NULL,
    state TEXT NOT NULL,
    drained_by TEXT,
    fault TEXT,
    fault_at BIGINT,
    heard_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    usage TEXT NOT NULL
);
CREATE TABLE workflows (
    name TEXT PRIMARY KEY,
    first_published BIGINT NOT NULL,
    cursor BIGINT NOT NULL,
    cursor_ds TEXT,
    pruned_through BIGINT,
    paused_by TEXT
);
INSERT INTO "workflows" VALUES('broken',1798521275583,1798521275583,NULL,NULL,NULL);
INSERT INTO "workflows" VALUES('held',1798521275583,1798521275583,NULL,NULL,'@local');
INSERT INTO "workflows" VALUES('orders',1798521275583,1798521275583,NULL,NULL,NULL);
INSERT INTO "workflows" VALUES('billing',1798521278806,1798521278806,NULL,NULL,NULL);
CREATE INDEX release_files_by_digest ON release_files (digest);
CREATE INDEX runs_by_tick ON runs (workflow, tick);
CREATE INDEX runs_by_date ON runs (workflow, ds);
CREATE INDEX runs_by_end ON runs (ended_at);
CREATE INDEX runs_by_release ON runs (release);
CREATE INDEX runs_by_backfill ON runs (backfill) WHERE backfill IS NOT NULL;
CREATE UNIQUE INDEX a_tick_runs_once ON runs (workflow, tick)
    WHERE origin IN ('schedule', 'backfill');
CREATE INDEX attempts_by_instance ON attempts (run, task, number);
CREATE INDEX attempts_by_end ON attempts (ended_at);
CREATE INDEX logs_by_age ON logs (written_at);
CREATE INDEX previews_by_age ON previews (written_at);
CREATE INDEX imported_attempts_by_age ON imported_attempts (imported_at);
CREATE INDEX tokens_by_user ON tokens (user_name);
CREATE INDEX login_failures_by_name ON login_failures (name_digest);
CREATE INDEX login_failures_by_address ON login_failures (address);
CREATE INDEX audit_by_age ON audit (at);
CREATE INDEX audit_by_actor ON audit (actor, id);
CREATE INDEX alerts_open ON alerts (is_open, ended_at, since, id);
CREATE INDEX alerts_by_age ON alerts (since, id);
CREATE INDEX silences_by_end ON silences (ends_at);
CREATE INDEX deliveries_by_key ON deliveries (dedup_key);
CREATE INDEX deliveries_by_status ON deliveries (status, due_at);
CREATE INDEX delivery_tries_by_age ON delivery_tries (started_at);
CREATE INDEX forecasts_by_age ON forecasts (as_of);
CREATE INDEX sla_outcomes_by_deadline ON sla_outcomes (deadline, run, task);
CREATE INDEX instances_by_deadline ON instances (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX diagnoses_by_age ON diagnoses (written_at);
CREATE INDEX log_matches_by_age ON log_matches (written_at);
CREATE INDEX instances_set_back ON instances (ended_at)
    WHERE state IN ('blocked', 'cancelled', 'failed');
CREATE INDEX attempts_unsuccessful ON attempts (ended_at)
    WHERE status IN ('failed', 'timed_out', 'lost');
CREATE INDEX runs_by_creation ON runs (created_at);
CREATE INDEX marks_by_run ON marks (run);
CREATE INDEX sla_outcomes_by_task ON sla_outcomes (workflow, task, deadline);
CREATE UNIQUE INDEX runs_by_external_id ON runs (workflow, external_id, source)
    WHERE external_id IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('inbox',7);
INSERT INTO "sqlite_sequence" VALUES('audit',9);
INSERT INTO "sqlite_sequence" VALUES('silences',1);
COMMIT;
