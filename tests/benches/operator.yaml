# One operator, with a webhook that guards its own kind. The benchmark fills in the words in capitals.
{apiVersion: v1, kind: Namespace, metadata: {name: NAME}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: NAME}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: NAME}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: NAME}
roleRef: {kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator}]
---
{apiVersion: v1, kind: Secret, metadata: {name: tls, namespace: NAME}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: NAME}
spec:
  template:
    metadata: {labels: {app: NAME}}
    spec: {serviceAccountName: operator, volumes: [{name: tls, secret: {secretName: tls}}]}
---
{apiVersion: v1, kind: Service, metadata: {name: operator, namespace: NAME}, spec: {selector: {app: NAME}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAME}
webhooks:
  - clientConfig: {service: {name: operator, namespace: NAME}}
    rules: [{apiGroups: [NAME.example.com], operations: [CREATE], resources: [widgets]}]
---
{apiVersion: NAME.example.com/v1, kind: Widget, metadata: {name: default, namespace: NAME}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.NAME.example.com}
spec:
  group: NAME.example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      schema:
        openAPIV3Schema:
          properties:
            spec:
              properties:
SCHEMA
