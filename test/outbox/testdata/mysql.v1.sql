CREATE TABLE IF NOT EXISTS `spillway_outbox` (
    id         bigint AUTO_INCREMENT PRIMARY KEY,
    state      varbinary(16) NOT NULL,
    topic      varbinary(255) NOT NULL,
    uuid       varbinary(255) NOT NULL,
    order_key  binary(32),
    held_key   binary(32),
    due_at     datetime(6) NOT NULL,
    wake_at    datetime(6),
    sends      integer NOT NULL DEFAULT 0,
    attempts   integer NOT NULL DEFAULT 0,
    last_error blob,
    metadata   longblob NOT NULL,
    payload    longblob,
    INDEX `spillway_outbox_state` (state, id),
    INDEX `spillway_outbox_wake` (state, wake_at),
    INDEX `spillway_outbox_held` (held_key, id),
    INDEX `spillway_outbox_uuid` (uuid)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS `spillway_outbox_relay` (
    id         integer PRIMARY KEY,
    owner      varchar(255) NOT NULL,
    expires_at datetime(6) NOT NULL
) ENGINE = InnoDB;
INSERT INTO spillway_outbox (state, topic, uuid, order_key, held_key, due_at, wake_at, sends, attempts, last_error, metadata, payload) VALUES
    ('stuck', 'orders', 'a/1', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', '2020-01-01 00:00:00', '2020-01-01 00:00:00', 1, 3, 'no queue is bound to receive it', '[{"key":"YWNjb3VudA==","value":"YQ=="},{"key":"cmF3","value":"/w=="}]', '{"cents":1200}'),
    ('held', 'orders', 'a/2', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', '2020-01-01 00:00:00', NULL, 0, 0, NULL, '[{"key":"YWNjb3VudA==","value":"YQ=="}]', NULL),
    ('ready', 'orders', 'a/3', X'ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb', NULL, '2020-01-01 00:00:00', NULL, 0, 0, NULL, '[{"key":"YWNjb3VudA==","value":"YQ=="}]', NULL),
    ('scheduled', 'orders', 'due', NULL, NULL, '2021-01-01 00:00:00', '2021-01-01 00:00:00', 0, 0, NULL, 'null', NULL),
    ('scheduled', 'orders', 'reminder', NULL, NULL, '2999-01-01 00:00:00', '2999-01-01 00:00:00', 0, 0, NULL, 'null', NULL);
INSERT INTO spillway_outbox_relay VALUES (1, 'dead', '2020-01-01 00:00:00');
