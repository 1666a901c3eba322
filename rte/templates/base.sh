{#
  What the scripts of all schedulers share. A site's template extends one of those and fills a
  block. docs/guide/queue.md lists the variables; each that holds text is already one word
  of a shell.
#}
#!/bin/bash
{{ rte.own_lines }}{% block directives %}{% endblock %}
{% block site %}{% endblock %}

{% block restore %}{% endblock %}
{% if not rte.is_slurm_script %}
cd {{ directory }} || exit
{% endif %}
{% if rte.only_index %}
export RTE_ARRAY_INDEX={{ rte.only_index }}
{% elif array %}
export RTE_ARRAY_INDEX={% block index %}{% endblock %}

{% endif %}
{% if redirect %}
exec {{ ">>" if rte.log else ">" }}{{ redirect }} 2>&1
{% endif %}
{% if rte.log == "first" and not rte.is_slurm_script %}
{# The log is appended to, so that it outlasts a requeue. #}
if [[ ! ${SLURM_RESTART_COUNT-} ]]; then : >/dev/stdout 2>/dev/stderr; fi
{% endif %}
export RTE_JOB_NAME={{ name }}
{% if bin and rte.is_slurm_script %}
export PATH=$PATH:{{ bin }}
{% elif bin %}
export PATH={{ bin }}:$PATH
{% endif %}
{% block prepare %}{% endblock %}
{% block setup %}{% endblock %}
{% for pool in rte.thread_pools %}
export {{ pool }}={{ "${" ~ pool ~ ":-" ~ cpus_per_rank ~ "}" }}
{% endfor %}

{% block run %}
{% if retries %}
{# These signals come to the whole job. The command answers them, and this shell waits for it. #}
trap : USR1 USR2
trap 'stopped=1' TERM INT HUP
stopped=
for _ in {0..{{ retries }}}; do
  {% block attempt %}
  {{ command }}
  status=$?
  {% endblock %}
  [[ $status == 0 || $stopped ]] && break
done
exit $status
{% else %}
exec {{ command }}
{% endif %}
{% endblock %}
