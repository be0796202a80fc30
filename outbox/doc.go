// Package outbox sends a message if and only if a database transaction commits.
//
//	box, err := outbox.New(ctx, db, outbox.Config{Dialect: outbox.Postgres, OrderBy: "account"})
//	if err != nil {
//		return err
//	}
//	go box.Relay(ctx, publisher) // in every replica
//
// A message is stored in the transaction that makes the change that it tells of:
//
//	err = box.Publisher(tx).Publish("orders", msg)
//
// The relay then publishes it at least once, always with the same UUID, and deletes its row.
// A message with Watermill's delay metadata is kept until its time, and [Outbox.Cancel] withdraws it.
//
// The package works with any database/sql driver for PostgreSQL, MySQL, MariaDB or SQLite, and imports none.
package outbox
