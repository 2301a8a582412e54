package mount

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// Index follows a mount table from one reading to the next. The kernel prints every line each time,
// but a line that is as it was is only compared. The zero value is empty; it is not for concurrent use.
type Index struct {
	tree  tree
	lines map[int]*line // by mount ID
	// sorted has the lines by path, so that all below a directory lie together.
	sorted  []*line
	reading int
	buffer  []byte
}

// line is one line of the table. Its entry's strings are parts of its text.
type line struct {
	Entry
	text string
	// reading is the last in which it was seen.
	reading int
}

// maxLine is far more than the kernel prints for an overlay with all the layers that it allows.
const maxLine = 64 << 20

// Read reads a mountinfo file. It returns, in order, each path at which At may now answer differently.
// After an error the index is as it was.
func (x *Index) Read(path string) (changed []string, err error) {
	file, err := openTable(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if changed, err = x.read(file); err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	return changed, nil
}

func (x *Index) read(table io.Reader) ([]string, error) {
	if x.lines == nil {
		x.tree, x.lines, x.buffer = newTree(0), map[int]*line{}, make([]byte, 16<<10)
	}
	x.reading++
	added := map[int]*line{}
	lines := bufio.NewScanner(table)
	lines.Buffer(x.buffer, maxLine)
	lines.Split(atNewline)
	for lines.Scan() {
		number, _, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		id, _ := strconv.Atoi(string(number))
		if known := x.lines[id]; known != nil && known.text == string(lines.Bytes()) {
			known.reading = x.reading
			continue
		}
		text := lines.Text()
		if entry, ok := parseEntry(text); ok {
			added[entry.ID] = &line{entry, text, x.reading}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return x.withThoseBelow(x.replace(added)), nil
}

// atNewline is bufio.ScanLines, but a carriage return may be part of a name.
func atNewline(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if text, _, found := bytes.Cut(data, []byte("\n")); found {
		return len(text) + 1, text, nil
	} else if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// replace drops the lines that this reading has not seen, adds the new ones, and returns the paths of both.
func (x *Index) replace(added map[int]*line) (paths []string) {
	x.sorted = slices.DeleteFunc(x.sorted, func(l *line) bool {
		// An ID that is reused during a reading comes twice, and the later line is the true one.
		if l.reading == x.reading && added[l.ID] == nil {
			return false
		}
		delete(x.lines, l.ID)
		x.tree.remove(&l.Entry)
		paths = append(paths, l.Path)
		return true
	})
	for _, l := range added {
		x.lines[l.ID] = l
		x.tree.add(&l.Entry)
		x.sorted = slices.Insert(x.sorted, len(x.sorted)-len(x.from(l.Path)), l)
		paths = append(paths, l.Path)
	}
	return paths
}

// withThoseBelow adds the paths of the mounts that a change at these may have hidden or uncovered.
func (x *Index) withThoseBelow(paths []string) []string {
	slices.Sort(paths)
	paths = slices.Compact(paths)
	for _, dir := range paths {
		paths = append(paths, x.Below(dir)...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// from returns the lines whose paths do not sort before path.
func (x *Index) from(path string) []*line {
	i, _ := slices.BinarySearchFunc(x.sorted, path, func(l *line, path string) int { return cmp.Compare(l.Path, path) })
	return x.sorted[i:]
}

// Pile returns every mount that is attached at path, hidden or not, in no order.
func (x *Index) Pile(path string) (pile []Entry) {
	for _, l := range x.from(path) {
		if l.Path != path {
			break
		}
		pile = append(pile, l.Entry)
	}
	return pile
}

// At returns the mount that path leads to, as Table.Visible does. It keeps only its own line in memory.
func (x *Index) At(path string) (Stack, bool) {
	for _, e := range x.Pile(path) {
		if stack, visible := x.tree.stack(&e); visible {
			return stack, true
		}
	}
	return Stack{}, false
}

// Below returns, in order, the paths inside dir at which a mount is attached, hidden or not.
func (x *Index) Below(dir string) (paths []string) {
	prefix := strings.TrimSuffix(dir, "/") + "/"
	for _, l := range x.from(prefix) {
		if !strings.HasPrefix(l.Path, prefix) {
			break
		}
		if l.Path != dir {
			paths = append(paths, l.Path)
		}
	}
	return slices.Compact(paths)
}
