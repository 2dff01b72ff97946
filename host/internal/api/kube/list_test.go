package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/davit-run/davit/host/internal/api/object"
)

// listFrom lists from a server of count objects of about size bytes. Each page goes through alter.
func listFrom(t *testing.T, count, size int, alter func(number int, page string) string) (Page, error) {
	t.Helper()
	pages := make(chan int, 1)
	pages <- 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		number := <-pages
		defer func() { pages <- number + 1 }()
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		var items []string
		for i := from; i < min(from+limit, count); i++ {
			items = append(items, fmt.Sprintf(`{"metadata":{"name":"%d"},"data":"%s"}`, i, strings.Repeat("x", size)))
		}
		next := ""
		if from+limit < count {
			next = strconv.Itoa(from + limit)
		}
		w.Write([]byte(alter(number, fmt.Sprintf(`{"metadata":{"resourceVersion":"7","continue":%q},"items":[%s]}`, next, strings.Join(items, ",")))))
	}))
	defer server.Close()
	client, err := New(&rest.Config{Host: server.URL}, func(string, int, time.Duration) {})
	if err != nil {
		t.Fatal(err)
	}
	return client.List(t.Context(), Scope{Resource: &Resource{Type: &object.Type{APIVersion: "v1", Kind: "Thing"}, Plural: "things"}})
}

func TestAListKeepsItsOrderAndSizesItsPagesByBytes(t *testing.T) {
	for _, c := range []struct{ count, size, pages int }{{0, 1, 1}, {firstPage + 2*PageSize, 1, 3}, {firstPage + 30, 200_000, 4}} {
		pages := 0
		list, err := listFrom(t, c.count, c.size, func(_ int, page string) string {
			pages++
			return page
		})
		if err != nil || len(list.Items) != c.count || list.Version != "7" || pages != c.pages {
			t.Fatalf("%+v: got %d objects at %q in %d pages, %v", c, len(list.Items), list.Version, pages, err)
		}
		for i, o := range list.Items {
			if o.Name.Name != strconv.Itoa(i) {
				t.Fatalf("%+v: object %d is %s", c, i, o.Name)
			}
		}
	}
}

func TestAPageThatTurnsOutTooLargeIsAskedForAgainWithFewerObjects(t *testing.T) {
	const count = firstPage + 20
	list, err := listFrom(t, count, 1, func(number int, page string) string {
		if number == 0 {
			return page
		}
		page = strings.ReplaceAll(page, `"x"`, `"`+strings.Repeat("x", 500_000)+`"`)
		if len(page) > MaxPageBytes {
			return page[:MaxPageBytes] + " a client that reads on would fail here"
		}
		return page
	})
	if err != nil || len(list.Items) != count {
		t.Errorf("got %d objects, %v", len(list.Items), err)
	}
}

func TestAListFailsIfAnyPageIsCutShort(t *testing.T) {
	for broken := range 3 {
		for _, length := range []int{0, 20, 100} {
			list, err := listFrom(t, firstPage+2*PageSize, 1, func(number int, page string) string {
				if number == broken {
					return page[:length]
				}
				return page
			})
			if err == nil || !strings.Contains(err.Error(), "not a whole JSON list") {
				t.Errorf("page %d cut to %d bytes: got %d objects, %v", broken, length, len(list.Items), err)
			}
		}
	}
}
