<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.sluicegate</groupId>
    <artifactId>sluicegate-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>sluicegate-sentinel</artifactId>
  <description>Sentinel's cluster token client, on sluicegate's engine</description>

  <dependencies>
    <dependency>
      <groupId>dev.sluicegate</groupId>
      <artifactId>sluicegate</artifactId>
    </dependency>
    <dependency>
      <groupId>com.alibaba.csp</groupId>
      <artifactId>sentinel-core</artifactId>
      <version>${sentinel.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>com.alibaba.csp</groupId>
      <artifactId>sentinel-parameter-flow-control</artifactId>
      <version>${sentinel.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>com.alibaba.csp</groupId>
      <artifactId>sentinel-cluster-client-default</artifactId>
      <version>${sentinel.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>dev.sluicegate</groupId>
      <artifactId>sluicegate</artifactId>
      <type>test-jar</type>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
