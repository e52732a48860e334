package slab

import (
	"iter"
	"unsafe"
)

// Rings links IDs into any number of circular lists, each ID in at most one.
// A list is known by its head, which its owner keeps: None while it is empty.
type Rings struct {
	links Array[link]
}

type link struct{ prev, next ID }

// Prefetch starts to bring the links of at most PrefetchRecords IDs into the CPU's cache.
func (r *Rings) Prefetch(ids []ID) {
	var p Prefetch
	for _, id := range ids {
		p.Add(unsafe.Pointer(r.links.At(id)))
	}
	p.Start(unsafe.Sizeof(link{}))
	for _, id := range ids {
		p.Add(unsafe.Pointer(r.links.At(r.links.At(id).prev)))
	}
	p.Start(unsafe.Sizeof(link{}))
	for _, id := range ids {
		p.Add(unsafe.Pointer(r.links.At(r.links.At(id).next)))
	}
	p.Start(unsafe.Sizeof(link{}))
}

// PushBack adds id to the end of a list.
func (r *Rings) PushBack(head *ID, id ID) {
	link := r.links.At(id)
	if *head == None {
		link.prev, link.next, *head = id, id, id
		return
	}
	first := r.links.At(*head)
	link.prev, link.next = first.prev, *head
	r.links.At(first.prev).next = id
	first.prev = id
}

// Remove takes id out of its list.
func (r *Rings) Remove(head *ID, id ID) {
	link := *r.links.At(id)
	r.links.At(link.prev).next = link.next
	r.links.At(link.next).prev = link.prev
	switch id {
	case link.next:
		*head = None
	case *head:
		*head = link.next
	}
}

// Next returns the ID after id, which after the last is the head.
func (r *Rings) Next(id ID) ID { return r.links.At(id).next }

// From goes once round a list, which must not change meanwhile.
func (r *Rings) From(first ID) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for id := first; id != None && yield(id); {
			if id = r.Next(id); id == first {
				return
			}
		}
	}
}
