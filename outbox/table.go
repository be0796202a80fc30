package outbox

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/spillway/spillway/internal/sqlstore"
)

// stepTimeout bounds each of the relay's steps, so that a silent database shows in health.
const stepTimeout = 20 * time.Second

// table runs the outbox's SQL.
type table struct {
	sqlstore.Table
	db      *sql.DB
	writer  *sqlstore.Writer
	phrases *strings.Replacer
	// statements maps each template to its SQL.
	statements sync.Map
}

func newTable(db *sql.DB, name sqlstore.Table) *table {
	return &table{Table: name, db: db, writer: sqlstore.WriterOf(db, name.Dialect), phrases: strings.NewReplacer(phrases[name.Dialect]...)}
}

// sql returns a template in the table's dialect.
func (t *table) sql(template string) string {
	statement, known := t.statements.Load(template)
	if !known {
		statement = t.Fill(t.phrases.Replace(template))
		t.statements.Store(template, statement)
	}
	return statement.(string)
}

// querier is a *sql.DB or a *sql.Tx.
type querier interface {
	Tx
	sqlstore.Querier
}

// step is a few statements in a row. Each must be safe without those that follow it.
type step struct {
	ctx   context.Context
	table *table
	querier
}

type runner func(context.Context, func(step) error) error

// run calls work with a step. Only on PostgreSQL is that a transaction: MySQL would keep the locks of a dead host's for hours.
func (t *table) run(ctx context.Context, work func(step) error) error {
	if t.Dialect != sqlstore.Postgres {
		return t.runPlain(ctx, work)
	}
	return t.runPlain(ctx, func(s step) error {
		return sqlstore.Transact(s.ctx, t.db, sql.LevelReadCommitted, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(s.ctx, planByIndex); err != nil {
				return err
			}
			return work(step{s.ctx, t, tx})
		})
	})
}

// runPlain is run with no transaction on any database.
func (t *table) runPlain(ctx context.Context, work func(step) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return t.writer.Do(ctx, func() error { return work(step{ctx, t, t.db}) })
}

func (s step) exec(statement string, args ...any) (affected int64, err error) {
	result, err := s.ExecContext(s.ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// query calls scan for each row.
func (s step) query(scan func(*sql.Rows) error, statement string, args ...any) error {
	return sqlstore.Query(s.ctx, s.querier, scan, statement, args...)
}

func (s step) queryIDs(statement string, args ...any) (ids []int64, err error) {
	err = s.query(func(rows *sql.Rows) error {
		ids = append(ids, 0)
		return rows.Scan(&ids[len(ids)-1])
	}, statement, args...)
	return ids, err
}

// among fills the {among} of a template, which picks the rows with these IDs that are in this state.
// It returns the statement with its arguments. PostgreSQL also has {among_unlocked}, which locks the rows that it can.
func (t *table) among(template string, from state, ids []int64, args ...any) (string, []any) {
	inState := "state = '" + string(from) + "'"
	if t.Dialect != sqlstore.Postgres {
		return strings.Replace(t.sql(template), "{among}", inState+" AND id IN ("+listOf(ids)+")", 1), args
	}
	// One text for any list, since pgx prepares and keeps each text that it sees. With a plain "id = ANY",
	// statistics from before a backlog would have the planner test every ready row against the list.
	condition := "ctid = ANY (ARRAY (SELECT (SELECT ctid FROM {schema}{table} WHERE " + inState + " AND id = wanted{lock}) FROM unnest(?::text::bigint[]) wanted))"
	template = strings.NewReplacer(
		"{among}", strings.Replace(condition, "{lock}", "", 1),
		"{among_unlocked}", strings.Replace(condition, "{lock}", " {unlocked}", 1),
	).Replace(template)
	return t.sql(template), append(args, "{"+listOf(ids)+"}")
}

func listOf(ids []int64) string {
	var list []byte
	for _, id := range ids {
		list = strconv.AppendInt(append(list, ','), id, 10)
	}
	return string(list[1:])
}

// lock returns, sorted, those of the IDs whose rows are in this state. It leaves out a row that a Cancel has locked,
// since waiting for that transaction would hold up every message.
func (s step) lock(from state, ids []int64) ([]int64, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	query, args := s.table.among("SELECT id FROM {schema}{table} {by_id} WHERE {among} {unlocked}", from, ids)
	ids, err := s.queryIDs(query, args...)
	slices.Sort(ids)
	return ids, err
}

// changeLocked runs an UPDATE or a DELETE, given without its WHERE, on rows that lock has returned.
func (s step) changeLocked(template string, from state, ids []int64, args ...any) error {
	if len(ids) == 0 {
		return nil
	}
	statement, args := s.table.among(template+" WHERE {among}", from, ids, args...)
	_, err := s.exec(statement, args...)
	return err
}

// change is lock and changeLocked. It returns the IDs of the rows that it has changed.
func (s step) change(template string, from state, ids []int64, args ...any) ([]int64, error) {
	if s.table.Dialect == sqlstore.Postgres && len(ids) > 0 {
		statement, args := s.table.among(template+" WHERE {among_unlocked} RETURNING id", from, ids, args...)
		return s.queryIDs(statement, args...)
	}
	ids, err := s.lock(from, ids)
	if err != nil {
		return nil, err
	}
	return ids, s.changeLocked(template, from, ids, args...)
}

// check returns nil if the tables are there, and do all that the outbox relies on.
func (t *table) check(ctx context.Context) error {
	const never = 100 * 365 * 24 * time.Hour
	trial := newRow{Message: message.NewMessage(watermill.NewUUID(), nil), topic: "spillway.trial", metadata: []byte("[]"), wait: never}
	err := t.writer.Do(ctx, func() error {
		tx, err := t.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		return t.insert(ctx, tx, []newRow{trial})
	})
	if err != nil {
		return err
	}
	err = t.runPlain(ctx, func(s step) error {
		kept, err := t.cancel(s.ctx, t.db, trial.UUID)
		if kept {
			return errors.New("a rollback does not undo a write to it")
		}
		return err
	})
	if err == nil {
		_, err = t.survey(ctx, t.runPlain)
	}
	return err
}
