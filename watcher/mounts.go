package watcher

func mountSources() []source { return nil }
