package database

import (
	"errors"
	"net/url"

	"github.com/jackc/pgx/v5"
)

// Location is the value of --history-database. The zero value leaves the choice to the server.
type Location struct {
	// IsNone turns history off.
	IsNone bool
	// File is SQLite's.
	File string

	postgres *pgx.ConnConfig
}

const none = "none"

// Set takes a PostgreSQL URL, or "none". Its errors never quote the URL, which may hold a password.
func (l *Location) Set(text string) error {
	if text == none {
		*l = Location{IsNone: true}
		return nil
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "postgres" && parsed.Scheme != "postgresql" {
		return errors.New("it must be postgres://USER@HOST/DATABASE, with any special characters escaped, or " + none)
	}
	config, err := pgx.ParseConfig(text)
	if err != nil {
		return errors.New("PostgreSQL's client refuses its options, or cannot read a file that they name")
	}
	*l = Location{postgres: config}
	return nil
}

// IsSet is true if it names a database.
func (l Location) IsSet() bool { return l.postgres != nil || l.File != "" }

// String leaves out the password.
func (l Location) String() string {
	switch {
	case l.postgres != nil:
		return "PostgreSQL database " + l.postgres.Database + " at " + l.postgres.Host
	case l.IsNone:
		return none
	default:
		return l.File
	}
}
