package github

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestAGroupIsFoundOnAnyPageAndTheDefaultByItsFlag(t *testing.T) {
	pages := map[string]string{
		"1": `{"id": 1, "name": "Default", "default": true, "inherited": true}, {"id": 2, "name": "Linux"}`,
		"2": `{"id": 3, "name": "Renamed", "default": true}, {"id": 4, "name": "Arm"}`,
	}
	handler := func(w http.ResponseWriter, request *http.Request) {
		_, _ = fmt.Fprintf(w, `{"total_count": 4, "runner_groups": [%s]}`, pages[request.FormValue("page")])
	}
	for _, targetPath := range []string{"/o", "/enterprises/e"} {
		for pool, want := range map[string]string{"": "3 <nil>", "linux": "2 <nil>", "Arm": "4 <nil>", "Other": "it has: Default, Linux, Renamed, Arm"} {
			service := openAPIService(t, targetPath, handler, "ONEJOB_POOL="+pool)
			err := service.ResolvePool(t.Context())
			if got := fmt.Sprint(service.getGroupID(), " ", err); !strings.HasSuffix(got, want) {
				t.Errorf("%s: the pool %q gives %s, want %s", targetPath, pool, got, want)
			}
		}
	}
}
