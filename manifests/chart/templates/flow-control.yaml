{{- /* Without these, the Lease's renewals and every agent's requests share the level `workload-low`. */}}
{{- if .Values.flowControl.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodeward-hub-lease
  labels: {{- include "nodeward.componentLabels" (list . "hub") | nindent 4 }}
spec:
  {{- /* The built-in schemas for this level, at 100 and 200, take only accounts of kube-system, and no patch. */}}
  matchingPrecedence: 250
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: nodeward-hub, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ quote .Release.Namespace }}]
          verbs: ["*"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: nodeward-agent
  labels: {{- include "nodeward.componentLabels" (list . "agent") | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.agentShares }}
    lendablePercent: 50
    limitResponse:
      type: Queue
      {{- /* A whole fleet may be one flow, which can then queue 1,200 requests. */}}
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 200}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodeward-agent
  labels: {{- include "nodeward.componentLabels" (list . "agent") | nindent 4 }}
spec:
  {{- /* Ahead of the built-in schemas for service accounts, at 900 and 9000. */}}
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: nodeward-agent}
  {{- /* All agents are one user. */}}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: nodeward-agent, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}
