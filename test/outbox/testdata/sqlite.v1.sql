CREATE TABLE IF NOT EXISTS "spillway_outbox" (
    id         integer PRIMARY KEY AUTOINCREMENT,
    state      text NOT NULL,
    topic      blob,
    uuid       blob NOT NULL,
    order_key  blob,
    held_key   blob,
    due_at     text NOT NULL,
    wake_at    text,
    sends      integer NOT NULL DEFAULT 0,
    attempts   integer NOT NULL DEFAULT 0,
    last_error blob,
    metadata   blob NOT NULL,
    payload    blob
);
CREATE INDEX IF NOT EXISTS "spillway_outbox_state" ON "spillway_outbox" (state, id);
CREATE INDEX IF NOT EXISTS "spillway_outbox_wake" ON "spillway_outbox" (state, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS "spillway_outbox_held" ON "spillway_outbox" (held_key, id) WHERE held_key IS NOT NULL;
CREATE INDEX IF NOT EXISTS "spillway_outbox_uuid" ON "spillway_outbox" (uuid);
CREATE TABLE IF NOT EXISTS "spillway_outbox_relay" (
    id         integer PRIMARY KEY,
    owner      text NOT NULL,
    expires_at text NOT NULL
);
INSERT INTO spillway_outbox (state, topic, uuid, order_key, held_key, due_at, wake_at, sends, attempts, last_error, metadata, payload) VALUES
    ('stuck', CAST('orders' AS blob), CAST('a/1' AS blob), X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', '2020-01-01 00:00:00.000', '2020-01-01 00:00:00.000', 1, 3, CAST('no queue is bound to receive it' AS blob), CAST('[{"key":"YWNjb3VudA==","value":"YQ=="},{"key":"cmF3","value":"/w=="}]' AS blob), CAST('{"cents":1200}' AS blob)),
    ('held', CAST('orders' AS blob), CAST('a/2' AS blob), X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', '2020-01-01 00:00:00.000', NULL, 0, 0, NULL, CAST('[{"key":"YWNjb3VudA==","value":"YQ=="}]' AS blob), NULL),
    ('ready', CAST('orders' AS blob), CAST('a/3' AS blob), X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', NULL, '2020-01-01 00:00:00.000', NULL, 0, 0, NULL, CAST('[{"key":"YWNjb3VudA==","value":"YQ=="}]' AS blob), NULL),
    ('scheduled', CAST('orders' AS blob), CAST('due' AS blob), NULL, NULL, '2021-01-01 00:00:00.000', '2021-01-01 00:00:00.000', 0, 0, NULL, CAST('null' AS blob), NULL),
    ('scheduled', CAST('orders' AS blob), CAST('reminder' AS blob), NULL, NULL, '2999-01-01 00:00:00.000', '2999-01-01 00:00:00.000', 0, 0, NULL, CAST('null' AS blob), NULL);
INSERT INTO spillway_outbox_relay VALUES (1, 'dead', '2020-01-01 00:00:00.000');
