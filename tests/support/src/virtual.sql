-- Gives a migrated database a clock that a test sets, and lets the test refuse its writes.
-- These are sequences, because a transaction that fails does not undo a change to one.
CREATE SEQUENCE virtual_clock;
CREATE SEQUENCE writes_left INCREMENT -1 MINVALUE -1000000000 MAXVALUE 1000000000;
CREATE SEQUENCE inserts_left INCREMENT -1 MINVALUE -1000000000 MAXVALUE 1000000000;

CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_timestamp(0) + (SELECT last_value FROM virtual_clock) * interval '1 millisecond';
END $$;

CREATE FUNCTION check_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('writes_left') < 0 THEN
        RAISE read_only_sql_transaction;
    ELSIF TG_OP = 'INSERT' AND nextval('inserts_left') < 0 THEN
        RAISE disk_full;
    END IF;
    RETURN NULL;
END $$;

DO $$
DECLARE name text;
BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
        EXECUTE format('CREATE TRIGGER check_write BEFORE INSERT OR UPDATE OR DELETE ON %I
                        FOR EACH STATEMENT EXECUTE FUNCTION check_write()', name);
    END LOOP;
END $$;
