// Asks sluicegate whether a user may place an order: go run . PORT USER.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

func main() {
	ctx, port, user := context.Background(), os.Args[1], os.Args[2]
	gate := redis.NewClient(&redis.Options{
		Addr:        "127.0.0.1:" + port,
		Password:    os.Getenv("SLUICEGATE_TOKEN"),
		ReadTimeout: time.Second,
		MaxRetries:  -1, // A check that is sent again is charged again.
	})
	defer gate.Close()

	reply, err := gate.Do(ctx, "SG.CHECK", 1, "api", "order", "user", user).Slice()
	if err != nil {
		log.Fatal(err)
	}
	allowed, remaining, retryAfterMs, waitMs, rule, ticket := reply[0], reply[1], reply[2], reply[3], reply[4], reply[5]
	if allowed != int64(1) {
		fmt.Printf("denied by %s, retry in %d ms\n", rule, retryAfterMs)
		return
	}
	time.Sleep(time.Duration(waitMs.(int64)) * time.Millisecond)
	fmt.Printf("allowed, %d left\n", remaining)
	if ticket != nil {
		if err := gate.Do(ctx, "SG.DONE", ticket, "OK").Err(); err != nil {
			log.Fatal(err)
		}
	}
}
