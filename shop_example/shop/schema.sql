CREATE TABLE orders (
    id       TEXT PRIMARY KEY,
    customer TEXT NOT NULL,
    cents    INTEGER NOT NULL,
    status   TEXT NOT NULL -- unpaid, and then paid or cancelled
);

-- There is no unique key, so that an event which was booked twice would show.
CREATE TABLE ledger (
    customer TEXT NOT NULL,
    order_id TEXT NOT NULL,
    kind     TEXT NOT NULL,
    cents    INTEGER NOT NULL -- what the entry adds to the customer's debt
);
