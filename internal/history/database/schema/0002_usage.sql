-- This is a stored format: never edit it, and add the next number instead.

-- +goose Up

-- Every project that has been metered, deleted ones included.
CREATE TABLE metered_projects (
    uid TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    organization TEXT NOT NULL,
    organization_name TEXT NOT NULL
);
CREATE INDEX metered_by_organization ON metered_projects (organization_name, name, uid);

-- An hour in which nothing happened has no row. The project then had the plan and the last_stored of the row before.
CREATE TABLE metered_hours (
    project TEXT NOT NULL,
    -- Hours since 1970.
    hour BIGINT NOT NULL,
    plan TEXT NOT NULL,
    requests BIGINT NOT NULL,
    bytes_sent BIGINT NOT NULL,
    bytes_written BIGINT NOT NULL,
    cpu_microseconds BIGINT NOT NULL,
    most_stored BIGINT NOT NULL,
    -- The bytes that it stored at this revision of etcd.
    last_stored BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    PRIMARY KEY (project, hour)
);
CREATE INDEX metered_by_hour ON metered_hours (hour);

-- The last batch that each server process has added. One that is sent again is not counted again.
CREATE TABLE metered_batches (
    process TEXT PRIMARY KEY,
    batch BIGINT NOT NULL,
    hour BIGINT NOT NULL
);
