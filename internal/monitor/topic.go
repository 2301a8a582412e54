package monitor

// topic lets a part call others that are built after it. All subscribe before anything runs.
type topic[T any] struct{ subscribers []func(T) }

func (t *topic[T]) subscribe(subscriber func(T)) { t.subscribers = append(t.subscribers, subscriber) }

func (t *topic[T]) publish(value T) {
	for _, subscriber := range t.subscribers {
		subscriber(value)
	}
}
