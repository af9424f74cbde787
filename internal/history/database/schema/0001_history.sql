-- This is a stored format: never edit it, and add the next number instead.
-- SQLite and PostgreSQL both run it. Times are microseconds since 1970, and a tenant is named by its UID.

-- +goose Up

-- One row. Every transaction that writes locks it first.
CREATE TABLE state (
    installation TEXT NOT NULL,
    -- Every change up to this revision of etcd is recorded, or lies in a gap.
    revision BIGINT NOT NULL,
    -- No later change was made before this.
    time BIGINT NOT NULL,
    -- The greatest time in changes, and the greatest id in activities.
    last_change BIGINT NOT NULL,
    last_activity BIGINT NOT NULL,
    -- The last change that was recorded, or with an object of 0 the end of a gap. An etcd that lacks it has been restored.
    witness_revision BIGINT NOT NULL,
    witness_object BIGINT NOT NULL
);
INSERT INTO state VALUES ('', 0, 0, 0, 0, 0, 0);

-- Changes after one revision and up to another that were never recorded. The first gap is all that came before history began.
CREATE TABLE gaps (
    after_revision BIGINT NOT NULL,
    last_revision BIGINT NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL
);

CREATE TABLE tenants (
    uid TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    -- An organization's is its own UID.
    organization TEXT NOT NULL,
    organization_name TEXT NOT NULL,
    -- The sum of the sizes of its changes.
    bytes BIGINT NOT NULL,
    -- The last change that has been let go.
    floor_revision BIGINT NOT NULL DEFAULT 0,
    floor_time BIGINT NOT NULL DEFAULT 0,
    -- When its deletion began, when that ended, and when it was brought back.
    ending_revision BIGINT NOT NULL DEFAULT 0,
    ending_time BIGINT NOT NULL DEFAULT 0,
    deleted_revision BIGINT NOT NULL DEFAULT 0,
    revived_revision BIGINT NOT NULL DEFAULT 0,
    -- What its limits came from when its deletion began, as JSON.
    terms TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX tenants_by_organization ON tenants (organization, uid);
CREATE INDEX deleted_tenants ON tenants (organization, uid) WHERE deleted_revision > revived_revision;
CREATE INDEX deleted_organizations ON tenants (uid) WHERE deleted_revision > revived_revision AND uid = organization;

CREATE TABLE changes (
    tenant TEXT NOT NULL,
    revision BIGINT NOT NULL,
    -- A hash of the key, which may be too long for an index.
    object BIGINT NOT NULL,
    -- It was made between these two.
    earliest BIGINT NOT NULL,
    time BIGINT NOT NULL,
    is_deletion BOOLEAN NOT NULL,
    -- That of the value which it replaced, or 0 for a creation.
    old_revision BIGINT NOT NULL,
    size BIGINT NOT NULL,
    -- A hint for key rotation: the resource, and the encryption key of the old value.
    sealing TEXT NOT NULL,
    key BYTEA NOT NULL,
    -- As etcd held it. It is NULL for a creation, and once it has been erased.
    old_value BYTEA,
    PRIMARY KEY (tenant, revision, object)
);
CREATE INDEX changes_by_object ON changes (object, revision);

CREATE TABLE activities (
    tenant TEXT NOT NULL,
    -- It is about the time at which the row was written, and rises with each transaction.
    id BIGINT NOT NULL,
    organization TEXT NOT NULL,
    project TEXT NOT NULL,
    time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    count BIGINT NOT NULL,
    -- Those of its first and last change. For what changed nothing, the first is the next revision and the last is 0.
    revision BIGINT NOT NULL,
    last_revision BIGINT NOT NULL,
    verb TEXT NOT NULL,
    actor TEXT NOT NULL,
    resource TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    -- The UID of the object whose deletion this began, or else NULL.
    deleted TEXT,
    -- The rest, as JSON.
    details TEXT NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX activities_by_organization ON activities (organization, id);
CREATE INDEX activities_by_deleted ON activities (deleted, tenant, revision) WHERE deleted IS NOT NULL;

-- Changes whose entries no replica has written yet. Each holds, as JSON, the entry that it gets if none does.
CREATE TABLE unclaimed (
    revision BIGINT NOT NULL,
    object BIGINT NOT NULL,
    noticed BIGINT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (revision, object)
);

CREATE TABLE restores (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    organization TEXT NOT NULL,
    created BIGINT NOT NULL,
    is_finished BOOLEAN NOT NULL,
    -- As JSON.
    job TEXT NOT NULL,
    PRIMARY KEY (tenant, name)
);
CREATE INDEX unfinished_restores ON restores (created) WHERE NOT is_finished;
