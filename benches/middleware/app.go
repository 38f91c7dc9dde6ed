// app FIRST_PORT REDIS_PORT WEIR_URL...: serves net/http with each limiter, on ports in a row.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"example.com/weir"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
)

func withRedisRate(next http.Handler) http.Handler {
	limiter := redis_rate.NewLimiter(redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[2]}))
	periods := map[string]time.Duration{"minute:": time.Minute, "hour:": time.Hour, "day:": 24 * time.Hour}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, period := range periods {
			limit := redis_rate.Limit{Rate: 1e6, Burst: 1e6, Period: period}
			result, err := limiter.Allow(r.Context(), name+r.Header.Get("X-Api-Key"), limit)
			if err != nil || result.Allowed == 0 {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func main() {
	app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, `"Hello"`) })
	handlers := []http.Handler{app, withRedisRate(app)}
	for _, url := range os.Args[3:] {
		handlers = append(handlers, weir.Must(weir.NewClient(url, "api", weir.Options{})).Middleware(app, nil))
	}
	firstPort, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for offset, handler := range handlers {
		go func() { log.Fatal(http.ListenAndServe(fmt.Sprint("127.0.0.1:", firstPort+offset), handler)) }()
	}
	select {}
}
