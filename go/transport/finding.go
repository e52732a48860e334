package transport

// A Finding is the outcome of one check of this host, for `mooncake-go doctor`.
type Finding struct {
	Subject string `json:"subject"`
	Status  Status `json:"status"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

// A Status is a Finding in a word.
type Status string

// The statuses. Only Failed fails the command.
const (
	Good    Status = "ok"
	Absent  Status = "absent"
	Warning Status = "warning"
	Failed  Status = "failed"
)
