{{/* Adds dispatch and mcp-proxy to the gateway's entry. Takes `root` and `gateway`, and mutates it. */}}
{{- define "sidelane.colocate" -}}
{{- $values := .root.Values -}}
{{- $gateway := .gateway -}}
{{- $workers := int $values.colocatedWorkers -}}
{{- if not $gateway.enabled -}}
  {{- fail "colocatedWorkers needs services.gateway.enabled: its pods run dispatch and mcp-proxy." -}}
{{- end -}}
{{- range $name := list "dispatch" "mcp-proxy" -}}
  {{- $own := get $values.services $name | default dict -}}
  {{- range keys (omit $own "enabled" "callsOut") | sortAlpha -}}
    {{- fail (printf "With colocatedWorkers, %s runs in the gateway's pods. Move services.%s.%s to services.gateway." $name $name .) -}}
  {{- end -}}
  {{- $service := mergeOverwrite (deepCopy $values.defaults) $own -}}
  {{- if $service.enabled -}}
    {{- $_ := set $gateway "hostedServices" (append $gateway.hostedServices $name) -}}
    {{- $_ = set $gateway "callsOut" (or $gateway.callsOut $service.callsOut) -}}
  {{- end -}}
{{- end -}}

{{- /* Each worker serves its metrics on the next port. */ -}}
{{- range $index := untilStep 1 $workers 1 -}}
  {{- $port := add $values.ports.metrics $index -}}
  {{- if eq (int $port) (int $values.ports.http) -}}
    {{- fail "ports.http is among the workers' metrics ports, which start at ports.metrics." -}}
  {{- end -}}
  {{- $_ := set $gateway.metricsPorts (printf "metrics-%d" $index) $port -}}
{{- end -}}

{{- /* defaults.resources is for one process. services.gateway.resources is for the pod. */ -}}
{{- range $bound := list "requests" "limits" -}}
  {{- $quantities := get $gateway.resources $bound | default dict -}}
  {{- range $resource, $quantity := pick $quantities "cpu" "memory" -}}
    {{- if not (dig "resources" $bound $resource "" $values.services.gateway) -}}
      {{- $text := toJson $quantity | trimAll "\"" -}}
      {{- $number := regexFind "^[0-9.]+" $text -}}
      {{- $_ := set $quantities $resource (print (toJson (mulf $number $workers)) (trimPrefix $number $text)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The component label of the pods that run mcp-proxy. */}}
{{- define "sidelane.mcpProxyComponent" -}}
{{- ternary "gateway" "mcp-proxy" (gt (int .Values.colocatedWorkers) 0) -}}
{{- end -}}
