package archive

import "sync"

// pipelineDepth is how many files are in memory at once.
const pipelineDepth = 8

// pipeline prepares several files at once, since YAML is slow, and finishes them one by one, in the order that they were added.
type pipeline struct {
	pending []func() (finish func() error)
}

// add may finish an earlier file, and returns that one's error.
func (p *pipeline) add(prepare func() (finish func() error)) error {
	prepared := sync.OnceValue(prepare)
	go prepared()
	p.pending = append(p.pending, prepared)
	return p.finishAllBut(pipelineDepth - 1)
}

func (p *pipeline) finishAllBut(left int) error {
	for len(p.pending) > left {
		finish := p.pending[0]()
		p.pending = p.pending[1:]
		if err := finish(); err != nil {
			return err
		}
	}
	return nil
}
