-- A queue in format 1, which every release must open. Never change this file.
PRAGMA application_id = 1920230737;
PRAGMA user_version = 1;
CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, scheduler TEXT NOT NULL, token TEXT NOT
    NULL, submitted REAL NOT NULL, ranks INTEGER NOT NULL, nodes INTEGER, cpus INTEGER NOT NULL,
    gpus INTEGER NOT NULL, memory INTEGER NOT NULL, seconds REAL, array_limit INTEGER, retries
    INTEGER NOT NULL, details TEXT NOT NULL);
CREATE TABLE tasks (job INTEGER NOT NULL REFERENCES jobs, number INTEGER NOT NULL, state TEXT NOT
    NULL, cancelled INTEGER NOT NULL DEFAULT 0, attempts INTEGER NOT NULL DEFAULT 0, run TEXT, seats
    TEXT, hosts TEXT, started REAL, ended REAL, status INTEGER, cause TEXT, cpu_seconds REAL,
    peak_memory INTEGER, PRIMARY KEY (job, number)) WITHOUT ROWID;
CREATE INDEX tasks_by_state ON tasks (state, job, number);
CREATE INDEX tasks_by_run ON tasks (run) WHERE run IS NOT NULL;
CREATE TABLE waits (job INTEGER NOT NULL REFERENCES jobs, needs INTEGER NOT NULL REFERENCES jobs,
    number INTEGER);
CREATE INDEX waits_by_job ON waits (job);
CREATE INDEX waits_by_needs ON waits (needs);
CREATE TABLE hosts (name TEXT NOT NULL UNIQUE, local INTEGER NOT NULL, user TEXT, port INTEGER,
    slots INTEGER, gpus TEXT, memory INTEGER, drained INTEGER NOT NULL, trouble TEXT, checked REAL
    NOT NULL, busy INTEGER NOT NULL, load REAL, free_memory INTEGER);
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;

INSERT INTO jobs VALUES (1, 'local', 'aa', 1e9, 1, NULL, 1, 0, 0, NULL, NULL, 0,
    '{"name": "ended", "command": ["sh", "-c", "echo $A"], "once": true, "directory": "DIRECTORY",
    "output": "DIRECTORY/rte-%j.out"}');
INSERT INTO jobs VALUES (2, 'local', 'bb', 1e9, 1, NULL, 1, 0, 0, 60, NULL, 0,
    '{"name": "running", "command": ["sh", "-c", "echo $A"], "once": true, "directory": "DIRECTORY",
    "output": "DIRECTORY/rte-%j.out"}');
INSERT INTO jobs VALUES (3, 'local', 'cc', 1e9, 1, 1, 1, 0, 1024, NULL, NULL, 0,
    '{"name": "waiting", "command": ["sh", "-c", "echo $A"], "once": true, "directory": "DIRECTORY",
    "output": "DIRECTORY/rte-%j.out"}');
INSERT INTO tasks VALUES (1, -1, 'failed', 0, 1, NULL, NULL, 'lab', 1e9, 1e9 + 5, 3,
    'it exited with status 3', 4.5, 1048576);
INSERT INTO tasks VALUES (2, -1, 'running', 0, 1, 'run',
    '[{"host": "lab", "local": true, "user": null, "port": null, "ranks": 1, "cores": [0],
    "gpus": null}]', 'lab', 1e9, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tasks (job, number, state) VALUES (3, -1, 'pending');
INSERT INTO waits VALUES (3, 2, NULL);
INSERT INTO hosts VALUES ('lab', 1, NULL, NULL, 2, '', 1073741824, 0, NULL, 0, 0, 0.5, 1048576);
INSERT INTO settings VALUES ('hostfile', 1), ('skip_busy', 0);
