-- Version 2 of the tables that docs/collecting.md describes.
SET LOCAL search_path = sealwire_audit;

ALTER TABLE envelopes ADD stopped_by text, ADD safe_to_retry boolean;
ALTER TABLE nodes ADD day date, ADD day_bytes bigint NOT NULL DEFAULT 0;

CREATE TABLE task_names (task uuid PRIMARY KEY, task_name text NOT NULL);

-- jsonb cannot hold NUL, so it becomes U+FFFD. The pattern passes over escaped backslashes.
CREATE FUNCTION value(payload text) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN payload LIKE 'hex:%' THEN NULL
        ELSE regexp_replace(payload, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g')::jsonb END
$$;
