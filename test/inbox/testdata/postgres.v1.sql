CREATE TABLE IF NOT EXISTS "spillway_inbox" (
    message_key bytea PRIMARY KEY,
    handler     text NOT NULL,
    message_id  text NOT NULL,
    handled_at  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    outputs     bytea
);
CREATE INDEX IF NOT EXISTS "spillway_inbox_expires" ON "spillway_inbox" (expires_at);
INSERT INTO spillway_inbox VALUES
('\x5508ab211e27ec38eb061249b2aca8a9226ef04e1aae0055558872bc9c284e34', 'charge', 'order-1', '2026-01-01 00:00:00', '2226-01-01 00:00:00', '[{"uuid":"cmVjZWlwdC0x","metadata":[{"key":"Y3VycmVuY3k=","value":"4oKs"},{"key":"cmF3","value":"/w=="}],"payload":"eyJjZW50cyI6MTIwMH0="}]'),
('\x4a7d684ba2033147b1e867d7ffe9d61ac06d4f9639dbc5af47051e27a3c6f317', 'charge', 'Order-2\xff ', '2026-01-01 00:00:00', '2226-01-01 00:00:00', NULL);
