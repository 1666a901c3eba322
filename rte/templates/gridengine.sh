{#
  A site names its own parallel environments, and those decide how slots lie on hosts: give one with
  --set pe=NAME. Resources count by the slot, and a slot is a core.
#}
{% extends "base.sh" %}
{% block directives %}
#$ -S /bin/bash
#$ -N {{ label }}
{% if ranks * cpus_per_rank > 1 %}
#$ -pe {{ pe | default("mpi") }} {{ ranks * cpus_per_rank }}
{% endif %}
{% if gpus_per_rank %}
#$ -l gpu={{ "%g" | format(gpus_per_rank / cpus_per_rank) }}
{% endif %}
{% if mib_per_rank %}
#$ -l h_vmem={{ mib_per_cpu }}M
{% endif %}
{% if seconds %}
#$ -l h_rt={{ time }}
{% endif %}
{% if array %}
#$ -t {{ array }}
{% endif %}
{% if array_limit %}
#$ -tc {{ array_limit }}
{% endif %}
{% if after %}
#$ -hold_jid {{ after | join(",") }}
{% endif %}
#$ -V
#$ -cwd
#$ -j y
#$ -o {{ output }}
{% if partition %}
#$ -q {{ partition }}
{% endif %}
{% if account %}
#$ -A {{ account }}
{% endif %}
{% for directive in directives %}
#$ {{ directive }}
{% endfor %}
{% endblock %}
{% block index %}$SGE_TASK_ID{% endblock %}
