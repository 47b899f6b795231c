-- NULL for a pause that lasts until someone resumes the workflow.
ALTER TABLE workflows ADD COLUMN paused_until BIGINT;
ALTER TABLE workflows ADD COLUMN waives_slas BIGINT NOT NULL DEFAULT 0;

-- A workflow's deadlines in these periods count neither as met nor as missed.
CREATE TABLE sla_waivers (
    workflow TEXT NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL
);
CREATE INDEX sla_waivers_by_workflow ON sla_waivers (workflow, until);

-- A tick that a pause holds back has no run, so its outcomes have a negative number in its place.
CREATE INDEX sla_outcomes_without_run ON sla_outcomes (workflow, task, scheduled_at) WHERE run < 0;

ALTER TABLE forecasts ADD COLUMN is_guess BIGINT NOT NULL DEFAULT 0;
