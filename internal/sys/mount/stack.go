package mount

import (
	"slices"
	"strings"
)

// Stack is the mount that a path leads to, with the number of mounts piled at that path.
type Stack struct {
	Entry
	Layers int
}

// Visible returns the mounts that their paths lead to, in the table's order. It
// leaves out those that lie under another, at the same path or at one above.
func (t Table) Visible() []Stack {
	tree := tree{table: t, byID: make(map[int]int, len(t)), places: make(map[place]struct{}, len(t))}
	for i, e := range t {
		tree.byID[e.ID] = i
		if e.ID != e.Parent {
			tree.places[place{e.Parent, e.Path}] = struct{}{}
		}
	}
	stacks := make([]Stack, 0, len(t))
	for i := range t {
		if layers := tree.layers(&t[i]); layers > 0 {
			stacks = append(stacks, Stack{Entry: t[i], Layers: layers})
		}
	}
	return stacks
}

// place is where a mount is attached.
type place struct {
	parent int
	path   string
}

type tree struct {
	table  Table
	byID   map[int]int
	places map[place]struct{}
}

// layers returns the height of the pile that top crowns, or 0 if top is hidden.
func (t tree) layers(top *Entry) int {
	if _, covered := t.places[place{top.ID, top.Path}]; covered {
		return 0
	}
	layers := 1
	// Mount IDs are reused, so a table read during churn can hold a cycle.
	for e, steps := top, 0; steps < len(t.table); steps++ {
		i, ok := t.byID[e.Parent]
		if !ok || e.Parent == e.ID {
			break
		}
		parent := &t.table[i]
		if parent.Path == top.Path {
			layers++
		}
		if t.shadowed(e, parent) {
			return 0
		}
		e = parent
	}
	return layers
}

// shadowed reports whether another child of parent sits on the way down to e.
func (t tree) shadowed(e, parent *Entry) bool {
	for dir := e.Path; len(dir) > len(parent.Path); {
		dir = dir[:max(strings.LastIndexByte(dir, '/'), 1)]
		if _, ok := t.places[place{parent.ID, dir}]; ok && dir != "/" {
			return true
		}
	}
	return false
}

// Pile returns the mounts piled at path, from the top down.
func (t Table) Pile(path string) (pile []Entry) {
	stacks := t.Visible()
	i := slices.IndexFunc(stacks, func(s Stack) bool { return s.Path == path })
	if i < 0 {
		return nil
	}
	for pile = append(pile, stacks[i].Entry); len(pile) < stacks[i].Layers; {
		parent := pile[len(pile)-1].Parent
		pile = append(pile, t[slices.IndexFunc(t, func(e Entry) bool { return e.ID == parent })])
	}
	return pile
}
