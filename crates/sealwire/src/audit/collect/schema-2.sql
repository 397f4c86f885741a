-- Version 2 of the tables that docs/collecting.md describes.
SET LOCAL search_path = sealwire_audit;

ALTER TABLE envelopes ADD stopped_by text, ADD safe_to_retry boolean;
ALTER TABLE nodes ADD day date, ADD day_bytes bigint NOT NULL DEFAULT 0;

CREATE TABLE notes (
    log integer NOT NULL,
    entry bigint NOT NULL,
    originator text NOT NULL,
    task uuid NOT NULL,
    position bigint,
    text text NOT NULL
);
CREATE INDEX ON notes (task);

CREATE VIEW task_names AS SELECT DISTINCT task, text AS task_name FROM notes WHERE position IS NULL;
CREATE VIEW tracebacks AS
    SELECT DISTINCT ON (log, position) log, position, text AS traceback
    FROM notes WHERE position IS NOT NULL ORDER BY log, position, entry DESC;

-- jsonb cannot hold NUL, so it becomes U+FFFD. The pattern passes over escaped backslashes.
CREATE FUNCTION value(payload text) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN payload LIKE 'hex:%' THEN NULL
        ELSE regexp_replace(payload, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g')::jsonb END
$$;
