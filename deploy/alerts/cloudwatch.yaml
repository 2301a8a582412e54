# A CloudFormation template of metric filters and alarms, on a log written with
# --logging-format=json. It expects records as Fluent Bit's kubernetes filter wraps
# them with "Merge_Log On" and "Merge_Log_Key log_processed". See docs/alerts.md.
#
# NOT RUN ON CLOUDWATCH: only the names of events and keys are checked, against the catalogue.
AWSTemplateFormatVersion: "2010-09-09"
Description: Metric filters and alarms on the log of csi-medic
Parameters:
  LogGroup:
    Type: String
    Description: The log group that holds the monitors' containers
  Topic:
    Type: String
    Description: The ARN of the SNS topic that alarms go to
  Nodes:
    Type: Number
    Description: The fewest monitors that the cluster should have
    Default: 1
  Zone:
    Type: String
    Description: The zone that the ZoneOutage alarm watches; copy that alarm for each further zone
Resources:
  HeartbeatsFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "Heartbeat" }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: Heartbeats
        MetricValue: "1"
  UnhealthyNodesFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "Heartbeat" && $.log_processed.unhealthy > 0 }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: UnhealthyNodes
        MetricValue: "1"
  UnhealthyNodesInZoneFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "Heartbeat" && $.log_processed.unhealthy > 0 && $.log_processed.zone = "*" }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: UnhealthyNodesInZone
        MetricValue: "1"
        Dimensions: [{Key: Zone, Value: $.log_processed.zone}]
  StallsFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "RecoveryStalled" }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: Stalls
        MetricValue: "1"
  RestartsNeededFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "PodRestartNeeded" }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: RestartsNeeded
        MetricValue: "1"
  NodesWithRestartsNeededFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "Heartbeat" && $.log_processed.restartsNeeded > 0 }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: NodesWithRestartsNeeded
        MetricValue: "1"
  NodesWithUnknownVolumesFilter:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: {Ref: LogGroup}
      FilterPattern: '{ $.log_processed.event = "Heartbeat" && $.log_processed.unknown > 0 }'
      MetricTransformations:
      - MetricNamespace: CSIMedic
        MetricName: NodesWithUnknownVolumes
        MetricValue: "1"

  # Each monitor beats once a minute, so a sum over a minute counts monitors.
  MonitorSilent:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicmonitorsilent
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: Heartbeats
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: {Ref: Nodes}
      TreatMissingData: breaching
  VolumeUnhealthy:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunhealthy
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: UnhealthyNodes
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  ZoneOutage:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimediczoneoutage
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: UnhealthyNodesInZone
      Dimensions: [{Name: Zone, Value: {Ref: Zone}}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 3
      TreatMissingData: notBreaching
  RecoveryStalled:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicrecoverystalled
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: Stalls
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  PodRestartNeeded:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: RestartsNeeded
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  PodStillNeedsRestart:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicpodrestartneeded
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: NodesWithRestartsNeeded
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  VolumeUnknown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: https://github.com/csi-medic/csi-medic/blob/main/docs/runbook.md#csimedicvolumeunknown
      AlarmActions: [{Ref: Topic}]
      Namespace: CSIMedic
      MetricName: NodesWithUnknownVolumes
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 4
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
