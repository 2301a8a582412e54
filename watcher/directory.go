package watcher

func directorySources([]string) []source { return nil }
