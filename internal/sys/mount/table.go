package mount

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Table is a mount table. The kernel does not freeze it for a reader, so one
// read during churn can skip a line: confirm a disappearance with Stat.
type Table []Entry

// OwnTable is the mount table of this process.
const OwnTable = "/proc/self/mountinfo"

// TableOf returns the path of another process's mount table.
func TableOf(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/mountinfo" }

// openTable avoids os.Open, which would add the file to Go's poller for every mount to wake.
func openTable(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return newFile("open", path, fd, err)
}

// ReadTable reads a mountinfo file.
func ReadTable(path string) (Table, error) {
	file, err := openTable(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text strings.Builder
	if _, err := io.CopyBuffer(&text, struct{ io.Reader }{file}, make([]byte, 4096)); err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	return parseTable(text.String()), nil
}

// parseTable parses mountinfo text. It drops a line that it cannot read, so
// that one odd filesystem does not hide the others.
func parseTable(text string) Table {
	table := make(Table, 0, strings.Count(text, "\n"))
	for line := range strings.Lines(text) {
		if entry, ok := parseEntry(strings.TrimSuffix(line, "\n")); ok {
			table = append(table, entry)
		}
	}
	return table
}

// parseEntry cuts at single spaces, because the source may be empty, and leaves
// the last field whole, because 9p writes raw spaces there.
func parseEntry(line string) (Entry, bool) {
	next := func() (field string) {
		field, line, _ = strings.Cut(line, " ")
		return field
	}
	id, errID := strconv.Atoi(next())
	parent, errParent := strconv.Atoi(next())
	majorText, minorText, _ := strings.Cut(next(), ":")
	major, errMajor := strconv.ParseUint(majorText, 10, 32)
	minor, errMinor := strconv.ParseUint(minorText, 10, 32)
	if errID != nil || errParent != nil || errMajor != nil || errMinor != nil {
		return Entry{}, false
	}
	e := Entry{ID: id, Parent: parent, Device: unix.Mkdev(uint32(major), uint32(minor))}
	e.Root, e.Path, e.Options = unescape(next()), unescape(next()), next()
	for field := next(); field != "-"; field = next() {
		if line == "" {
			return Entry{}, false
		}
		e.Shared = e.Shared || strings.HasPrefix(field, "shared:")
		e.Slave = e.Slave || strings.HasPrefix(field, "master:")
	}
	e.Type, e.Source = unescape(next()), unescape(next())
	e.SuperOptions = line
	return e, e.Type != "" && strings.HasPrefix(e.Path, "/")
}

// unescape undoes the kernel's three-digit octal escapes.
func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	var out strings.Builder
	for i := 0; i < len(field); i++ {
		if field[i] == '\\' && i+4 <= len(field) {
			if code, err := strconv.ParseUint(field[i+1:i+4], 8, 8); err == nil {
				out.WriteByte(byte(code))
				i += 3
				continue
			}
		}
		out.WriteByte(field[i])
	}
	return out.String()
}
