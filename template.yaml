AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: runcap - cost and time limits for n8n workflow runs

Parameters:
  N8nUrl:
    Type: String
    Description: n8n's base URL as the functions reach it, such as https://n8n.example.com
    AllowedPattern: ^https?://[^\s?#]+$
    ConstraintDescription: must be a base URL, such as https://n8n.example.com
  GateConcurrency:
    Type: Number
    Description: >-
      The most model calls in flight at once, which Lambda reserves for the gate.
      0 leaves it to `runcap setup`, which chooses by the account's quota.
    Default: 0
    MinValue: 0
  GateMemory:
    Type: Number
    Description: The gate's memory in MB. Lambda bills it for as long as each model call takes.
    Default: 256
    MinValue: 256
    MaxValue: 3008
  GateStreaming:
    Type: String
    Description: >-
      Pass model replies on as they come, and not all at once. Not yet tried on AWS, and not possible in a VPC.
    AllowedValues: ["false", "true"]
    Default: "false"
  SubnetIds:
    Type: CommaDelimitedList
    Description: For a private n8n, subnets with a NAT gateway. Empty for no VPC.
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: With SubnetIds, security groups that may reach n8n.
    Default: ""
  RequestsPerSecond:
    Type: Number
    Description: API Gateway's throttle for each route. A step that it turns away is not charged.
    Default: 1000
    MinValue: 1
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [7, 14, 30, 60, 90, 180, 365]
  DeletionProtection:
    Type: String
    Description: Whether the tables refuse to be deleted. They outlive the stack either way.
    Default: "false"
    AllowedValues: ["true", "false"]

Rules:
  StreamingNeedsNoVpc:
    RuleCondition: !Equals [!Ref GateStreaming, "true"]
    Assertions:
      - Assert: {"Fn::EachMemberEquals": [!Ref SubnetIds, ""]}
        AssertDescription: A Function URL cannot stream in a VPC. Leave GateStreaming or SubnetIds unset.
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [{"Fn::EachMemberEquals": [!Ref SubnetIds, ""]}]
    Assertions:
      - Assert: !Not [{"Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""]}]
        AssertDescription: With SubnetIds, also give SecurityGroupIds.

Conditions:
  GateStreams: !Equals [!Ref GateStreaming, "true"]
  InVpc: !Not [!Equals [!Select [0, !Ref SubnetIds], ""]]
  GateIsCapped: !Not [!Equals [!Ref GateConcurrency, "0"]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: handler.handler
    Layers: [!Ref CoreLayer]
    MemorySize: 512
    Timeout: 29
    LoggingConfig:
      LogGroup: !Ref FunctionLogs
    # Every function calls n8n, but for the alerts function, whose webhook may be as private.
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
      - !Ref AWS::NoValue
    Environment:
      Variables:
        STACK_NAME: !Ref AWS::StackName
        LEDGER_TABLE: !Ref LedgerTable
        SETTINGS_TABLE: !Ref SettingsTable
        TIMER_QUEUE_URL: !Ref TimerQueue
        ALERT_TOPIC_ARN: !Ref AlertTopic
        SECRET_ID: !Ref Secret
        N8N_URL: !Ref N8nUrl
        # Or glibc hands each large buffer back to the system, and faults it in again for the next request.
        MALLOC_MMAP_THRESHOLD_: "8388608"
        MALLOC_TRIM_THRESHOLD_: "33554432"
        PYDANTIC_DISABLE_PLUGINS: __all__  # there are none, and looking for them slows a cold start

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Properties:
      LayerName: !Sub ${AWS::StackName}-core
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64

  HttpApi:
    Type: AWS::Serverless::HttpApi
    Properties:
      DefaultRouteSettings:
        ThrottlingRateLimit: !Ref RequestsPerSecond
        ThrottlingBurstLimit: !Ref RequestsPerSecond

  LogsFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/logs
      Role: !GetAtt MeteringRole.Arn
      Events:
        Logs:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: POST, Path: "/api/machine/workflow-executions/{id}/logs"}
        Health:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: POST, Path: /api/machine/health}

  TerminateFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/terminate
      Role: !GetAtt MeteringRole.Arn
      Events:
        Terminate:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: POST, Path: "/api/machine/workflow-executions/{id}/terminate"}
        Complete:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: POST, Path: "/api/machine/workflow-executions/{id}/complete"}
        # The $default route: machine calls with a doubled slash, or with a slash in their label.
        Default:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi}

  GateFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/gate
      MemorySize: !Ref GateMemory
      Timeout: 700
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: !If [GateStreams, /var/task/start-streaming, !Ref AWS::NoValue]
      ReservedConcurrentExecutions: !If [GateIsCapped, !Ref GateConcurrency, !Ref AWS::NoValue]
      Role: !GetAtt MeteringRole.Arn
      FunctionUrlConfig:
        AuthType: NONE  # the handler checks the key in the path
        InvokeMode: !If [GateStreams, RESPONSE_STREAM, BUFFERED]

  ReconcilerFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/reconciler
      MemorySize: 1024
      Timeout: 120
      Environment:
        Variables:
          GATE_URL: !GetAtt GateFunctionUrl.FunctionUrl
      Role: !GetAtt ReconcilerRole.Arn
      EventInvokeConfig:
        MaximumRetryAttempts: 0  # the next sweep is the retry
        MaximumEventAgeInSeconds: 60
      Events:
        Sweep:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
        Timer:
          Type: SQS
          Properties:
            Queue: !GetAtt TimerQueue.Arn
            BatchSize: 1  # any batching window can hold a message for 20 s
            ScalingConfig:
              MaximumConcurrency: 50  # `runcap setup` lowers it in a small account

  OperatorFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/operator
      MemorySize: 1024
      Environment:
        Variables:
          GATE_URL: !GetAtt GateFunctionUrl.FunctionUrl
          # API_URL here would be a circular dependency, so the handler takes it from the request.
      Role: !GetAtt OperatorRole.Arn
      Events:
        Api:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: ANY, Path: "/api/v1/{proxy+}"}
        Root:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: GET, Path: /}
        Overview:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: GET, Path: /console}
        Console:
          Type: HttpApi
          Properties: {ApiId: !Ref HttpApi, Method: ANY, Path: "/console/{proxy+}"}

  RollupFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/rollup
      Timeout: 120
      Role: !GetAtt RollupRole.Arn
      Events:
        Changes:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt LedgerTable.StreamArn
            StartingPosition: TRIM_HORIZON
            # No limit on retries: a batch that was skipped would be missing from budgets for good.
            BatchSize: 500
            MaximumBatchingWindowInSeconds: 1
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"NewImage": {"sk": {"S": [{"prefix": "STEP#"}]}}}}'
                # Audit events that are still on their run's record.
                - Pattern: '{"dynamodb": {"NewImage": {"unfiled": {"SS": [{"exists": true}]}}}}'
                - Pattern: '{"dynamodb": {"NewImage": {"closed": {"BOOL": [true]}}}}'

  AlertsFunction:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/alerts
      MemorySize: 256
      Timeout: 45
      Environment:
        Variables:
          API_URL: !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
      Role: !GetAtt AlertsRole.Arn
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Retry:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
        Raised:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt LedgerTable.StreamArn
            StartingPosition: TRIM_HORIZON
            MaximumBatchingWindowInSeconds: 2
            MaximumRetryAttempts: 0  # the schedule delivers whatever this misses
            FilterCriteria:
              Filters:
                - Pattern: '{"eventName": ["INSERT"], "dynamodb": {"NewImage": {"phase": {"S": ["alert"]}}}}'

  # In a VPC, Lambda deactivates a function that has been idle for weeks, and its next call fails.
  KeepActiveRule:
    Type: AWS::Events::Rule
    Condition: InVpc
    Properties:
      ScheduleExpression: rate(1 day)
      Targets:
        - Id: logs
          Arn: !GetAtt LogsFunction.Arn
          RoleArn: !GetAtt KeepActiveRole.Arn
          Input: '{"rawPath": "/", "headers": {}}'
        - Id: terminate
          Arn: !GetAtt TerminateFunction.Arn
          RoleArn: !GetAtt KeepActiveRole.Arn
          Input: '{"rawPath": "/", "headers": {}}'
        - Id: gate
          Arn: !GetAtt GateFunction.Arn
          RoleArn: !GetAtt KeepActiveRole.Arn
          Input: '{"rawPath": "/", "headers": {}, "requestContext": {"http": {"method": "GET"}}}'
        - Id: operator
          Arn: !GetAtt OperatorFunction.Arn
          RoleArn: !GetAtt KeepActiveRole.Arn
          # The function learns the API's address from its first event, so this one must have it too.
          Input: !Sub >-
            {"rawPath": "/", "headers": {}, "requestContext": {"http": {"method": "GET"},
            "domainName": "${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}"}}
        - Id: rollup
          Arn: !GetAtt RollupFunction.Arn
          RoleArn: !GetAtt KeepActiveRole.Arn
          Input: '{"Records": []}'

  KeepActiveRole:
    Type: AWS::IAM::Role
    Condition: InVpc
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: events.amazonaws.com}}]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !GetAtt LogsFunction.Arn
                  - !GetAtt TerminateFunction.Arn
                  - !GetAtt GateFunction.Arn
                  - !GetAtt OperatorFunction.Arn
                  - !GetAtt RollupFunction.Arn

  # The roles are written out because SAM's own would reach every queue, stream and log group in the account.
  MeteringRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref MeteringPolicy]

  ReconcilerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref MeteringPolicy, !Ref RunListPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt TimerQueue.Arn

  OperatorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref MeteringPolicy, !Ref RunListPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:DeleteItem, dynamodb:Query]
                Resource: !GetAtt SettingsTable.Arn
              - Effect: Allow
                Action: [sns:Publish, sns:Subscribe, sns:ListSubscriptionsByTopic]
                Resource: !Ref AlertTopic

  RollupRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref MeteringPolicy, !Ref StreamPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt LedgerTable.Arn

  AlertsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref BasePolicy, !Ref StreamPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt LedgerTable.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${LedgerTable.Arn}/index/by_phase
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref AlertTopic

  BasePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt FunctionLogs.Arn
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !GetAtt Secret.Id
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"  # Lambda accepts no narrower one
            - !Ref AWS::NoValue

  StreamPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:DescribeStream, dynamodb:GetShardIterator, dynamodb:GetRecords]
            Resource: !GetAtt LedgerTable.StreamArn
          - Effect: Allow
            Action: dynamodb:ListStreams
            Resource: "*"  # this action has no resource

  # Charges steps. It cannot make a key, change a limit or delete a record.
  MeteringPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:UpdateItem]
            Resource: !GetAtt LedgerTable.Arn
          - Effect: Allow  # just after an upgrade, for what the budgets' periods have already seen
            Action: dynamodb:Query
            Resource: !GetAtt LedgerTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["SPEND#*"]}
          - Effect: Allow
            Action: dynamodb:GetItem
            Resource: !GetAtt SettingsTable.Arn
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt TimerQueue.Arn

  # Lists runs and their parts, and takes runs off the launch queue and the list of attested runs.
  RunListPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: dynamodb:Query
            Resource: [!GetAtt LedgerTable.Arn, !Sub "${LedgerTable.Arn}/index/*"]
          - Effect: Allow
            Action: dynamodb:DeleteItem
            Resource: !GetAtt LedgerTable.Arn
            Condition:
              ForAllValues:StringLike: {"dynamodb:LeadingKeys": ["QUEUE#*", "ATTESTED"]}

  LedgerTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: phase, AttributeType: S}
        - {AttributeName: workflow_phase, AttributeType: S}
        - {AttributeName: born, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: by_phase
          KeySchema:
            - {AttributeName: phase, KeyType: HASH}
            - {AttributeName: born, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_workflow_phase
          KeySchema:
            - {AttributeName: workflow_phase, KeyType: HASH}
            - {AttributeName: born, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      DeletionProtectionEnabled: !Ref DeletionProtection

  SettingsTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      DeletionProtectionEnabled: !Ref DeletionProtection

  TimerQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 180  # over the function's timeout; the sweep retries a stop sooner than this
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5  # a throttled delivery counts as one

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  # `runcap setup` writes the value. The template has none, since an update would put it back.
  Secret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: n8n's API key and headers, the secret for launch tokens, and the alert webhook's URL

  # Not encrypted with alias/aws/sns, under which alarms could not publish.
  AlertTopic:
    Type: AWS::SNS::Topic

  FunctionLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  SilentReconcilerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has finished in 5 minutes. See "Silent reconciler" in docs/runbook.md.
      Namespace: runcap
      MetricName: Sweeps
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlertTopic]

  FailingSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Sweeps keep failing on some runs. See "Failing sweep" in docs/runbook.md.
      Namespace: runcap
      MetricName: SweepFailures
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  ServerErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The API answered 5xx, so steps may be uncharged. See "Server errors" in docs/runbook.md.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{Name: ApiId, Value: !Ref HttpApi}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  GateErrorAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The gate answered 5xx, so model calls are failing. See "Gate errors" in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Url5xxCount
      Dimensions: [{Name: FunctionName, Value: !Ref GateFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 3  # it also passes on a provider's passing errors
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  GateThrottleAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda turned model calls away. See "Gate throttles" in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref GateFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  UnconfirmedStopAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: n8n has not confirmed a stop. See "Unconfirmed stop" in docs/runbook.md.
      Namespace: runcap
      MetricName: UnconfirmedStops
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 120
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Reconciling a run failed five times. See "Dead letters" in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

  LateRollupAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Budgets and reports are over a minute behind. See "Late roll-up" in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: IteratorAge
      Dimensions: [{Name: FunctionName, Value: !Ref RollupFunction}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 60000
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlertTopic]

Outputs:
  ApiUrl:
    Description: RUNCAP_URL. The console is at /console.
    Value: !Sub https://${HttpApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  GateUrl:
    Description: With a gate key at its end, RUNCAP_GATE_URL.
    Value: !GetAtt GateFunctionUrl.FunctionUrl
  SettingsTable:
    Value: !Ref SettingsTable
  LedgerTable:
    Value: !Ref LedgerTable
  SecretId:
    Value: !Ref Secret
  GateFunction:
    Value: !Ref GateFunction
  ReconcilerFunction:
    Value: !Ref ReconcilerFunction
  LogGroup:
    Value: !Ref FunctionLogs
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
