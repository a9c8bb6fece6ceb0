AWSTemplateFormatVersion: "2010-09-09"
Description: PAR as one Fargate task, behind a load balancer, with its data on EFS.

Parameters:
  Image:
    Type: String
    Description: The image from deploy/docker/Dockerfile, in this account's ECR.
  EcrRepository:
    Type: String
    Default: par
    Description: The name of that image's repository.
  Architecture:
    Type: String
    Default: X86_64
    AllowedValues: [X86_64, ARM64]
  Tasks:
    Type: Number
    Default: 1
    AllowedValues: [0, 1]
    Description: 0 stops PAR and keeps its data. One database never has two tasks.
  Isolation:
    Type: String
    Default: auto
    AllowedValues: [strict, auto, best-effort]
    Description: >-
      Where Fargate's kernel can't confine agents: strict exits, auto runs them but refuses
      interpreter code, and best-effort runs both.
  Bundled:
    Type: String
    Default: all
    Description: The shipped agents to serve, as all, none or NAME,NAME.

  VpcId:
    Type: AWS::EC2::VPC::Id
  TaskSubnetA:
    Type: AWS::EC2::Subnet::Id
    Description: A private subnet that reaches AWS's APIs, by NAT or by endpoints.
  TaskSubnetB:
    Type: AWS::EC2::Subnet::Id
    Description: Another, in another availability zone.
  LoadBalancerSubnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets in at least those two zones. Public ones, for an internet-facing scheme.
  Scheme:
    Type: String
    Default: internal
    AllowedValues: [internal, internet-facing]
  ClientCidr:
    Type: String
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/\d{1,2}$
    Description: The addresses that may connect, such as 10.0.0.0/16.
  DomainName:
    Type: String
    AllowedPattern: ^[A-Za-z0-9.-]+$
    Description: The name by which clients reach PAR. Point it at the LoadBalancerName output.
  CertificateArn:
    Type: String
    Description: An ACM certificate for that name.

  PackageBucket:
    Type: String
    AllowedPattern: ^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$
  PackagePrefix:
    Type: String
    Default: packages/
    AllowedPattern: ^([A-Za-z0-9._-]+/)+$
    Description: Packages here are deployed. Agents with network access can read all beneath it.
  ModelEndpoints:
    Type: String
    Default: ""
    Description: MODEL_ENDPOINTS, for agents with `model`.
  ModelName:
    Type: String
    Default: ""
  ModelKeysSecretArn:
    Type: String
    Default: ""
    Description: The full ARN of a secret whose value is MODEL_API_KEYS.
  SecretsKeyArn:
    Type: String
    Default: ""
    Description: The full ARN of a secret whose value is PAR_SECRETS_KEY. With none, the key is kept on EFS.

Conditions:
  HasSecretsKey: !Not [!Equals [!Ref SecretsKeyArn, ""]]
  HasModel: !Not [!Equals [!Ref ModelEndpoints, ""]]
  HasModelKeys: !Not [!Equals [!Ref ModelKeysSecretArn, ""]]

Resources:
  # The task

  Cluster:
    Type: AWS::ECS::Cluster

  Service:
    Type: AWS::ECS::Service
    DependsOn: [HttpListener, GrpcListener, MountTargetA, MountTargetB]
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref TaskDefinition
      LaunchType: FARGATE
      PlatformVersion: 1.4.0
      DesiredCount: !Ref Tasks
      # Stop the old task before starting the new. Rebalancing would start a second one first.
      AvailabilityZoneRebalancing: DISABLED
      DeploymentConfiguration:
        MinimumHealthyPercent: 0
        MaximumPercent: 100
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      # Time to wait for the last task's lock, and to install agents' dependencies.
      HealthCheckGracePeriodSeconds: 900
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: [!Ref TaskSubnetA, !Ref TaskSubnetB]
          SecurityGroups: [!Ref TaskGroup]
          AssignPublicIp: DISABLED
      LoadBalancers:
        - {ContainerName: par, ContainerPort: 8000, TargetGroupArn: !Ref HttpTargets}
        - {ContainerName: par, ContainerPort: 18000, TargetGroupArn: !Ref GrpcTargets}

  TaskDefinition:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "4096"
      Memory: "8192"
      RuntimePlatform: {OperatingSystemFamily: LINUX, CpuArchitecture: !Ref Architecture}
      TaskRoleArn: !GetAtt TaskRole.Arn
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      Volumes:
        - Name: data
          EFSVolumeConfiguration:
            FilesystemId: !Ref FileSystem
            TransitEncryption: ENABLED
            AuthorizationConfig: {AccessPointId: !Ref AccessPoint, IAM: ENABLED}
      ContainerDefinitions:
        - Name: par
          Image: !Ref Image
          Command: [serve]
          Essential: true
          StopTimeout: 45  # More than --drain-timeout and the time that workers get to exit.
          LinuxParameters: {Capabilities: {Drop: [ALL]}}
          Ulimits: [{Name: nofile, SoftLimit: 65535, HardLimit: 1048576}]
          PortMappings: [{ContainerPort: 8000}, {ContainerPort: 18000}]
          MountPoints: [{SourceVolume: data, ContainerPath: /var/lib/par}]
          # ECS does not use the image's own.
          HealthCheck:
            Command: [CMD, python, -I, -S, /opt/par/healthcheck.py]
            Interval: 10
            Timeout: 10
            Retries: 6
            StartPeriod: 300
          Environment:
            - {Name: PAR_NETWORK_DISK, Value: "true"}
            - {Name: PAR_REQUIRE_AUTH, Value: "true"}
            - {Name: PAR_ISOLATION, Value: !Ref Isolation}
            - {Name: PAR_BUNDLED, Value: !Ref Bundled}
            - {Name: PAR_PUBLIC_URL, Value: !Sub "https://${DomainName}"}
            - {Name: PAR_PACKAGES, Value: !Sub "s3://${PackageBucket}/${PackagePrefix}"}
            - {Name: AWS_DEFAULT_REGION, Value: !Ref AWS::Region}
            - !If [HasModel, {Name: MODEL_ENDPOINTS, Value: !Ref ModelEndpoints}, !Ref AWS::NoValue]
            - !If [HasModel, {Name: MODEL_NAME, Value: !Ref ModelName}, !Ref AWS::NoValue]
          Secrets:
            - {Name: PAR_ADMIN_TOKEN, ValueFrom: !Ref AdminToken}
            - !If [HasSecretsKey, {Name: PAR_SECRETS_KEY, ValueFrom: !Ref SecretsKeyArn}, !Ref AWS::NoValue]
            - !If
              - HasModelKeys
              - {Name: MODEL_API_KEYS, ValueFrom: !Ref ModelKeysSecretArn}
              - !Ref AWS::NoValue
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: par
              mode: non-blocking
        # Agents' output goes to the data folder. This repeats it to CloudWatch.
        - Name: agent-logs
          Image: !Ref Image
          Command: [logs, --follow, --json, --lines, "50"]
          Essential: false
          RestartPolicy: {Enabled: true, RestartAttemptPeriod: 60}
          DependsOn: [{ContainerName: par, Condition: HEALTHY}]
          LinuxParameters: {Capabilities: {Drop: [ALL]}, InitProcessEnabled: true}
          Environment: [{Name: PAR_URL, Value: "http://127.0.0.1:8000"}]
          Secrets: [{Name: PAR_TOKEN, ValueFrom: !Ref AdminToken}]
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: par
              mode: non-blocking

  Logs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: 30

  AdminToken:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      Description: PAR's admin token.
      GenerateSecretString: {PasswordLength: 48, ExcludePunctuation: true}

  # Any agent with network access can fetch this role's credentials. Add nothing to it.
  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: packages-and-data
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${PackageBucket}/${PackagePrefix}*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${PackageBucket}
                Condition: {StringEquals: {s3:prefix: !Ref PackagePrefix}}
              - Effect: Allow
                Action: [elasticfilesystem:ClientMount, elasticfilesystem:ClientWrite]
                Resource: !GetAtt FileSystem.Arn
                Condition:
                  StringEquals: {elasticfilesystem:AccessPointArn: !GetAtt AccessPoint.Arn}

  # ECS uses this one to start the task. Nothing inside the task can reach it.
  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      Policies:
        - PolicyName: start-the-task
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:GetDownloadUrlForLayer
                Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/${EcrRepository}
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Ref AdminToken
                  - !If [HasModelKeys, !Ref ModelKeysSecretArn, !Ref AWS::NoValue]
                  - !If [HasSecretsKey, !Ref SecretsKeyArn, !Ref AWS::NoValue]

  # The data folder

  FileSystem:
    Type: AWS::EFS::FileSystem
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Encrypted: true
      ThroughputMode: elastic
      # With any policy, a client needs an IAM identity that is allowed to mount.
      FileSystemPolicy:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: {AWS: "*"}
            Action: "*"
            Condition: {Bool: {aws:SecureTransport: "false"}}

  AccessPoint:
    Type: AWS::EFS::AccessPoint
    Properties:
      FileSystemId: !Ref FileSystem
      PosixUser: {Uid: "10001", Gid: "10001"}
      RootDirectory:
        Path: /par
        CreationInfo: {OwnerUid: "10001", OwnerGid: "10001", Permissions: "0700"}

  MountTargetA:
    Type: AWS::EFS::MountTarget
    Properties:
      FileSystemId: !Ref FileSystem
      SubnetId: !Ref TaskSubnetA
      SecurityGroups: [!Ref FileSystemGroup]

  MountTargetB:
    Type: AWS::EFS::MountTarget
    Properties:
      FileSystemId: !Ref FileSystem
      SubnetId: !Ref TaskSubnetB
      SecurityGroups: [!Ref FileSystemGroup]

  # The way in

  LoadBalancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Type: application
      Scheme: !Ref Scheme
      Subnets: !Ref LoadBalancerSubnets
      SecurityGroups: [!Ref LoadBalancerGroup]
      LoadBalancerAttributes:
        # A call is silent until it answers, and the shipped agents allow up to an hour.
        - {Key: idle_timeout.timeout_seconds, Value: "3700"}
        - {Key: routing.http.drop_invalid_header_fields.enabled, Value: "true"}

  HttpListener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref LoadBalancer
      Port: 443
      Protocol: HTTPS
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      Certificates: [{CertificateArn: !Ref CertificateArn}]
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref HttpTargets}]

  GrpcListener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref LoadBalancer
      Port: 18000
      Protocol: HTTPS
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      Certificates: [{CertificateArn: !Ref CertificateArn}]
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref GrpcTargets}]

  HttpTargets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref VpcId
      TargetType: ip
      Port: 8000
      Protocol: HTTP
      ProtocolVersion: HTTP1
      HealthCheckPath: /readyz
      Matcher: {HttpCode: "200"}
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 6
      TargetGroupAttributes: [{Key: deregistration_delay.timeout_seconds, Value: "30"}]

  GrpcTargets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref VpcId
      TargetType: ip
      Port: 18000
      Protocol: HTTP
      ProtocolVersion: GRPC
      # The balancer's own probe. UNIMPLEMENTED (12) shows that a gRPC server answered.
      HealthCheckPath: /AWS.ALB/healthcheck
      Matcher: {GrpcCode: "12"}
      HealthCheckIntervalSeconds: 10
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 6
      TargetGroupAttributes: [{Key: deregistration_delay.timeout_seconds, Value: "30"}]

  LoadBalancerGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Clients of PAR
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !Ref ClientCidr}
        - {IpProtocol: tcp, FromPort: 18000, ToPort: 18000, CidrIp: !Ref ClientCidr}

  TaskGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The PAR task, reached only by its load balancer
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 8000, ToPort: 8000, SourceSecurityGroupId: !Ref LoadBalancerGroup}
        - {IpProtocol: tcp, FromPort: 18000, ToPort: 18000, SourceSecurityGroupId: !Ref LoadBalancerGroup}

  FileSystemGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The PAR data folder, reached only by the task
      VpcId: !Ref VpcId
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 2049, ToPort: 2049, SourceSecurityGroupId: !Ref TaskGroup}

Outputs:
  Url:
    Value: !Sub https://${DomainName}
  GrpcTarget:
    Value: !Sub ${DomainName}:18000
  LoadBalancerName:
    Value: !GetAtt LoadBalancer.DNSName
  AdminTokenSecret:
    Value: !Ref AdminToken
  LogGroup:
    Value: !Ref Logs
  FileSystemId:
    Value: !Ref FileSystem
  AccessPointId:
    Value: !Ref AccessPoint
  TaskSecurityGroup:
    Value: !Ref TaskGroup
