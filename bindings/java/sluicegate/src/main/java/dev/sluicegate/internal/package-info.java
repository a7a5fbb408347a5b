/** The bridge to the native library. It is for sluicegate's own modules, and may change. */
package dev.sluicegate.internal;
