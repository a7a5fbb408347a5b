/**
 * A rate limiter that holds a whole fleet to one limit. Start at {@link dev.sluicegate.Limiter}.
 */
package dev.sluicegate;
