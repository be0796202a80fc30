package main

import (
	"database/sql"
	"fmt"

	"github.com/spillway/spillway/test/testdb"
)

// The table has no key, so only the inbox stands between a duplicate and a second row.
const (
	createEffects = "CREATE TABLE effects (number INTEGER NOT NULL)"
	insertEffect  = "INSERT INTO effects (number) VALUES (?)"
	countEffects  = "SELECT number, count(*) FROM effects GROUP BY number"
)

// newDatabase creates in dir the SQLite file that a scenario's consumers share.
func newDatabase(dir string) (testdb.Database, error) {
	database := testdb.SQLiteIn(dir)
	db, err := sql.Open(database.Driver, database.DSN)
	if err != nil {
		return database, err
	}
	defer db.Close()
	_, err = db.Exec(createEffects)
	return database, err
}

// readEffects enters the committed rows in the ledger.
func readEffects(database testdb.Database, l *ledger) error {
	db, err := sql.Open(database.Driver, database.DSN)
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.Query(countEffects)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var number, count int
		if err := rows.Scan(&number, &count); err != nil {
			return err
		}
		if !l.knows(number) {
			return fmt.Errorf("the database holds an effect of the unknown message %d", number)
		}
		l.recordEffects(number, count)
	}
	return rows.Err()
}
