// Times checks on one hot key beside redis_rate: benchmark REDIS_ADDRESS SIDECAR_ADDRESS.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"sluicegate"
)

const (
	turns      = 7
	turnTime   = 500 * time.Millisecond
	warmUpTime = 2 * time.Second
	// perSecond is the limit in the sidecar's rules, which no run reaches.
	perSecond = 100_000_000
)

// rate gives the checks a second. Every check must be allowed.
func rate(goroutines int, lasting time.Duration, check func() bool) float64 {
	var made atomic.Int64
	var isOver atomic.Bool
	var callers sync.WaitGroup
	started := time.Now()
	time.AfterFunc(lasting, func() { isOver.Store(true) })
	for range goroutines {
		callers.Go(func() {
			for ; !isOver.Load(); made.Add(1) {
				if !check() {
					log.Fatal("a check failed or was denied")
				}
			}
		})
	}
	callers.Wait()
	return float64(made.Load()) / time.Since(started).Seconds()
}

func main() {
	ctx := context.Background()
	gate, err := sluicegate.Dial(os.Args[2], sluicegate.WithTimeout(3*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	ours := func() bool {
		decision, err := gate.Check(ctx, sluicegate.Attributes{"merchant": "m1"})
		return err == nil && decision.Allowed && !decision.Degraded
	}
	limiter := redis_rate.NewLimiter(redis.NewClient(&redis.Options{Addr: os.Args[1], PoolSize: 64}))
	peer := func() bool {
		result, err := limiter.Allow(ctx, "m1", redis_rate.PerSecond(perSecond))
		return err == nil && result.Allowed == 1
	}

	fmt.Println("| Go, checks a second on a hot key | Through a sidecar on Redis | redis_rate | Ratio (range) |\n|---|---|---|---|")
	for _, goroutines := range []int{1, 64} {
		rate(goroutines, warmUpTime, peer)
		rate(goroutines, warmUpTime, ours)
		var ourRates, peerRates, ratios []float64
		for turn := range turns {
			ourRates, peerRates = append(ourRates, rate(goroutines, turnTime, ours)), append(peerRates, rate(goroutines, turnTime, peer))
			ratios = append(ratios, ourRates[turn]/peerRates[turn])
		}
		for _, figures := range [][]float64{ourRates, peerRates, ratios} {
			slices.Sort(figures)
		}
		fmt.Printf("| Goroutines: %d | %.0f | %.0f | %.1fx (%.1f to %.1f) |\n",
			goroutines, ourRates[turns/2], peerRates[turns/2], ratios[turns/2], ratios[0], ratios[turns-1])
	}
}
