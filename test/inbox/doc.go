// Package inbox tests the inbox on real databases: SQLite always, and PostgreSQL and MariaDB with SPILLWAY_TEST_ALL=1.
package inbox
