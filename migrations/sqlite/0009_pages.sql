CREATE INDEX sla_outcomes_by_task ON sla_outcomes (workflow, task, deadline);
