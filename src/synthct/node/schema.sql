-- Times are seconds since 1970. Ids are never reused, as they name files.

CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL UNIQUE,
    caller TEXT NOT NULL,
    modality TEXT NOT NULL,
    description TEXT NOT NULL,
    patient_id TEXT NOT NULL,
    birth_date TEXT NOT NULL,
    unfinished INTEGER NOT NULL DEFAULT 0,  -- Its last association has not been released.
    transfers INTEGER NOT NULL DEFAULT 0    -- The number of released associations.
);
CREATE INDEX series_by_patient ON series (patient_id);

CREATE TABLE instances (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL UNIQUE,
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE
);
CREATE INDEX instances_by_series ON instances (series);

-- Images that were offered but not stored, so that their series may be incomplete.
CREATE TABLE refusals (
    series INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    uid TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (series, uid)
);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    series INTEGER NOT NULL REFERENCES series,
    version INTEGER NOT NULL DEFAULT 1,     -- Higher than that of any earlier sCT of the series.
    state TEXT NOT NULL DEFAULT 'queued',
    verdict TEXT,
    reason TEXT NOT NULL DEFAULT '',
    rule TEXT NOT NULL DEFAULT '',
    role TEXT NOT NULL DEFAULT '',          -- What other jobs of the patient may use it as.
    crashes INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL,
    changed REAL NOT NULL
);
CREATE INDEX jobs_by_series ON jobs (series);
CREATE INDEX jobs_by_state ON jobs (state, due);

-- The planning CT and Dixon series that went into a job's sCT.
CREATE TABLE uses (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    used INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (job, used)
);

-- What is still to be delivered, in order.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL REFERENCES jobs,
    destination TEXT NOT NULL,
    content TEXT NOT NULL,                  -- notice, sct or summary.
    images INTEGER NOT NULL,
    due REAL,                               -- NULL while it is held.
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX outbox_by_job ON outbox (job);

CREATE VIEW job_list AS
SELECT jobs.*, uid AS series_uid, caller, modality, description, patient_id, birth_date,
    (SELECT count(*) FROM instances WHERE instances.series = jobs.series) AS images
FROM jobs JOIN series ON series.id = jobs.series;
