-- Version 1 of the tables that docs/collecting.md describes. A change is a further step.
SET LOCAL search_path = sealwire_audit;

CREATE TABLE nodes (
    node text PRIMARY KEY,
    name text,
    collected_at timestamptz,
    trouble text
);

CREATE TABLE logs (
    log integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node text NOT NULL REFERENCES nodes,
    log_ids text[] NOT NULL DEFAULT '{}',
    entries bigint NOT NULL DEFAULT 0,
    head text,
    taken_at timestamptz,
    collected_at timestamptz,
    frontier bytea
);
CREATE INDEX ON logs (node);

CREATE TABLE heads (
    log integer NOT NULL,
    entries bigint NOT NULL,
    head text NOT NULL,
    collected_at timestamptz NOT NULL,
    PRIMARY KEY (log, entries)
);

CREATE TABLE entries (
    log integer NOT NULL,
    entry bigint NOT NULL,
    encoding bytea NOT NULL,
    payloads bytea NOT NULL,
    PRIMARY KEY (log, entry)
);
-- It is mostly hashes, so trying to compress it would only cost time.
ALTER TABLE entries ALTER encoding SET STORAGE EXTERNAL;

CREATE TABLE envelopes (
    log integer NOT NULL,
    position bigint NOT NULL,
    time timestamptz NOT NULL,
    direction text NOT NULL,
    kind text,
    sender text,
    receiver text,
    originator text,
    principal text,
    task uuid,
    capability text,
    sequence bigint,
    root text,
    grant_digest bytea,
    cause bytea,
    verdict text,
    outcome text,
    digest bytea NOT NULL,
    carrier text,
    key text,
    deadline timestamptz,
    about bigint,
    link bigint,
    field text,
    loss text,
    payload text,
    PRIMARY KEY (log, position)
);
CREATE INDEX ON envelopes (task);
CREATE INDEX ON envelopes USING brin (time);

CREATE TABLE findings (
    found_at timestamptz NOT NULL DEFAULT now(),
    node text NOT NULL REFERENCES nodes,
    severity text NOT NULL,
    kind text NOT NULL,
    entry bigint NOT NULL,
    text text NOT NULL,
    held_head text,
    shown_head text
);
-- A node that keeps showing the same fault is one finding.
CREATE UNIQUE INDEX ON findings (node, kind, md5(coalesce(held_head, '')));
