package guest

import (
	"cmp"
	"sync/atomic"
)

// Parallel runs task(0) to task(count-1) on up to the given number of
// goroutines, of which the caller's is one. Whatever happens, no task is
// running when it returns. The error is that of a task that panicked.
func Parallel(d Deadline, workers, count int, task func(int)) error {
	switch count {
	case 0:
		return nil
	case 1: // as in every small call, which would notice the allocations below
		return Contain("a parallel task", func() error { task(0); return nil })
	}
	var (
		next, left atomic.Int64
		failure    atomic.Pointer[error]
		done       = make(chan struct{})
	)
	left.Store(int64(count))
	work := func() {
		for i := next.Add(1) - 1; i < int64(count); i = next.Add(1) - 1 {
			if err := Contain("a parallel task", func() error { task(int(i)); return nil }); err != nil {
				failure.Store(new(err)) // &err would allocate for every task
			}
			if left.Add(-1) == 0 {
				close(done)
			}
		}
	}
	for range min(workers, count) - 1 {
		go work()
	}
	work()
	// Only the calling thread can notice an interrupt, so it keeps looking.
	if d.Wait(done) != nil {
		<-done
	}
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Each is Parallel for tasks that can fail, and have no deadline. It returns
// the first error, which doesn't stop the other tasks.
func Each(workers, count int, task func(int) error) error {
	errs := make([]error, count)
	panicked := Parallel(Deadline{}, workers, count, func(i int) { errs[i] = task(i) })
	return cmp.Or(panicked, cmp.Or(errs...))
}
