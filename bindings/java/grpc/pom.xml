<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.sluicegate</groupId>
    <artifactId>sluicegate-parent</artifactId>
    <version>0.2.0</version>
  </parent>
  <artifactId>sluicegate-grpc</artifactId>
  <description>Limits the calls to a gRPC server</description>

  <properties>
    <grpc.version>1.82.0</grpc.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>dev.sluicegate</groupId>
      <artifactId>sluicegate</artifactId>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-api</artifactId>
      <version>${grpc.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-netty-shaded</artifactId>
      <version>${grpc.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-stub</artifactId>
      <version>${grpc.version}</version>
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
