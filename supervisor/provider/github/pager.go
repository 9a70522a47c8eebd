package github

import (
	"context"
	"errors"
	"slices"

	"github.com/google/go-github/v94/github"
)

const (
	maxPageSize = 100
	// pageOverlap is how many runners can be removed between two pages without forcing a page to be read again.
	pageOverlap = 10
	// maxGapCount limits how many times a listing goes back after a gap.
	maxGapCount = 100
)

// runnerPager lists runners without skipping any. GitHub paginates by offset, so each removal shifts a later runner
// onto a page that has been read, and go-github's iterators would miss it. Consecutive pages therefore overlap, and a
// page that has no runner in common with the earlier ones indicates a gap.
type runnerPager struct {
	*apiService
	nameFilter *string // nil for all runners

	seenIDs       map[int64]bool
	offset        int // the index of the first unread runner
	pageSizeLimit int // the largest page size that the server supports
	gapCount      int
}

func (s *apiService) newPager(nameFilter *string) *runnerPager {
	return &runnerPager{apiService: s, nameFilter: nameFilter, seenIDs: map[int64]bool{}, pageSizeLimit: maxPageSize}
}

// readNextPage makes one request, and returns the runners that no earlier call returned. It can be retried after an error.
func (p *runnerPager) readNextPage(ctx context.Context) (runners []*github.Runner, hasMore bool, err error) {
	page := selectFurthestPage(max(p.offset-pageOverlap, 0), p.pageSizeLimit)
	canOverlap := page.Page*page.PerPage > p.offset
	if !canOverlap {
		page = selectFurthestPage(p.offset, p.pageSizeLimit)
	}
	list, response, err := p.endpoints.listRunners(ctx, p.target.owner, &github.ListRunnersOptions{Name: p.nameFilter, ListOptions: page})
	if err := p.checkResponse("list the runners", list.GetRunners() != nil, err); err != nil {
		return nil, false, err
	}

	pageStart := (page.Page - 1) * page.PerPage
	if canOverlap && pageStart > 0 && !slices.ContainsFunc(list.Runners, p.hasSeen) {
		p.gapCount++
		if p.gapCount > maxGapCount {
			return nil, false, errors.New("cannot list the runners: the list changes faster than it can be read")
		}
		p.offset = max(min(pageStart, list.TotalCount)-p.pageSizeLimit/2, 0)
		return nil, true, nil
	}
	for _, runner := range list.Runners {
		if runner.GetID() != 0 && !p.hasSeen(runner) {
			p.seenIDs[runner.GetID()] = true
			runners = append(runners, runner)
		}
	}
	p.offset = pageStart + len(list.Runners)
	hasMore = !isLastPage(response, len(list.Runners), p.offset, list.TotalCount)
	if hasMore && len(list.Runners) < page.PerPage {
		p.pageSizeLimit = len(list.Runners)
	}
	return runners, hasMore, nil
}

func (p *runnerPager) hasSeen(runner *github.Runner) bool { return p.seenIDs[runner.GetID()] }

// selectFurthestPage returns the page that ends last, of all pages of at most maxSize that contain index.
func selectFurthestPage(index, maxSize int) (best github.ListOptions) {
	for size := maxSize; size > 0; size-- {
		if number := index/size + 1; number*size > best.Page*best.PerPage {
			best = github.ListOptions{Page: number, PerPage: size}
		}
	}
	return best
}

// isLastPage compares readCount with totalCount as well as checking the Link header, which a proxy can remove.
func isLastPage(response *github.Response, pageLength, readCount, totalCount int) bool {
	return pageLength == 0 || response.NextPage == 0 && readCount >= totalCount
}
