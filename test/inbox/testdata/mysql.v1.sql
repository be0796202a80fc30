CREATE TABLE IF NOT EXISTS `spillway_inbox` (
    message_key binary(32) PRIMARY KEY,
    handler     varchar(255) NOT NULL,
    message_id  varchar(255) NOT NULL,
    handled_at  datetime(6) NOT NULL,
    expires_at  datetime(6) NOT NULL,
    outputs     longblob,
    INDEX `spillway_inbox_expires` (expires_at)
) ENGINE = InnoDB;
INSERT INTO spillway_inbox VALUES
(X'5508ab211e27ec38eb061249b2aca8a9226ef04e1aae0055558872bc9c284e34', 'charge', 'order-1', '2026-01-01 00:00:00', '2226-01-01 00:00:00', '[{"uuid":"cmVjZWlwdC0x","metadata":[{"key":"Y3VycmVuY3k=","value":"4oKs"},{"key":"cmF3","value":"/w=="}],"payload":"eyJjZW50cyI6MTIwMH0="}]'),
(X'4a7d684ba2033147b1e867d7ffe9d61ac06d4f9639dbc5af47051e27a3c6f317', 'charge', 'Order-2\\xff ', '2026-01-01 00:00:00', '2226-01-01 00:00:00', NULL);
