// Package inbox makes a handler's writes to a SQL database happen once, however often its message is delivered.
//
//	once, err := inbox.New(ctx, db, inbox.Config{Dialect: inbox.Postgres})
//	if err != nil {
//		return err
//	}
//	defer once.Close()
//
//	router.AddMiddleware(rabbit.Middleware, once.Middleware)
//
// The handler then writes through the transaction that also records its message:
//
//	_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO charges VALUES ($1, $2)", order, cents)
//
// Only that transaction is covered. A call to another service can still repeat, and needs an idempotency key.
//
// The package works with any database/sql driver for PostgreSQL, MySQL, MariaDB or SQLite, and imports none.
package inbox
