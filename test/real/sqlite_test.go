//go:build real

package real

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
)

// habit is how long an application keeps its database open.
type habit int

const (
	reopens   habit = iota // for one transaction
	keepsOpen              // for good, as one with a connection pool does
)

// sqlite is a pod that adds rows to a database on the volume.
type sqlite struct {
	oracle.Use
	file  string
	habit habit

	mu        sync.Mutex
	program   *node.Program
	output    *bufio.Scanner
	connected bool
	committed []string
}

func (b *bed) sqlite(v *node.Volume, habit habit) *sqlite { return b.sqliteIn(b.NewPod(v), v, habit) }

func (b *bed) sqliteIn(pod *node.Pod, v *node.Volume, habit habit) *sqlite {
	c := pod.StartWithSystem(node.Mount{Volume: v, Path: "/data"})
	s := &sqlite{file: "/data/shared.db", habit: habit, program: c.Run("sqlite3", "-batch", "-init", "/dev/null")}
	if v.StagingPath == "" {
		s.file = "/data/" + pod.UID + ".db" // Each pod has a mount of its own, and locks do not reach across.
	}
	s.output = bufio.NewScanner(s.program.Output)
	s.Use = oracle.Use{Volume: v, Pod: pod, Container: c, Try: s.insert}
	b.admit(s.Use)
	b.databases = append(b.databases, s)
	return s
}

// insert commits one row.
func (s *sqlite) insert() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := rand.Text()
	output, err := s.query("CREATE TABLE IF NOT EXISTS rows (id TEXT); INSERT INTO rows VALUES ('" + id + "');")
	if err == nil && len(output) > 0 {
		err = fmt.Errorf("SQLite says %q", output)
	}
	if err == nil {
		s.committed = append(s.committed, id)
	}
	return err
}

func (s *sqlite) forgetRows() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.committed = nil
}

// reconnect closes the database. The next transaction opens it.
func (s *sqlite) reconnect() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.disconnect()
}

func (s *sqlite) disconnect() error {
	s.connected = false
	_, err := s.send(".open :memory:")
	return err
}

func (s *sqlite) query(sql string) ([]string, error) {
	if !s.connected {
		if output, err := s.send(".open " + s.file + "\n.timeout 20000"); err != nil || len(output) > 0 {
			return output, err
		}
		s.connected = true
	}
	output, err := s.send(sql)
	if err == nil && s.habit == reopens {
		err = s.disconnect()
	}
	return output, err
}

// send returns the lines that the shell prints for a command, errors included.
func (s *sqlite) send(command string) (output []string, err error) {
	const end = "end of output"
	if _, err := fmt.Fprintf(s.program.Stdin, "%s\n.print %s\n", command, end); err != nil {
		return nil, err
	}
	_ = s.program.Output.SetReadDeadline(time.Now().Add(2 * node.WaitLimit))
	for s.output.Scan() {
		if s.output.Text() == end {
			return output, nil
		}
		output = append(output, s.output.Text())
	}
	return nil, fmt.Errorf("sqlite3 ended or hangs after %q: %w", output, cmp.Or(s.output.Err(), io.EOF))
}

// requireNoRowLost has each pod look for the rows that any pod was told are committed in its database.
func (b *bed) requireNoRowLost() {
	b.t.Helper()
	committed := map[string][]string{}
	for _, s := range b.databases {
		s.mu.Lock()
		defer s.mu.Unlock()
		committed[s.file] = append(committed[s.file], s.committed...)
	}
	for _, s := range b.databases {
		rows, err := s.query("PRAGMA integrity_check; SELECT id FROM rows;")
		require.NoError(b.t, err)
		assert.Subset(b.t, rows, append([]string{"ok"}, committed[s.file]...))
	}
}
