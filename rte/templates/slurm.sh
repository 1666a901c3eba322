{% extends "base.sh" %}
{% block directives %}
{% if not rte.is_slurm_script %}
#SBATCH --job-name={{ name }}
#SBATCH --ntasks={{ ranks }}
#SBATCH --cpus-per-task={{ cpus_per_rank }}
{% endif %}
{% if nodes %}
#SBATCH --nodes={{ nodes }}
{% endif %}
{% if gpus_per_rank %}
#SBATCH --gpus-per-task={{ gpus_per_rank }}
{% endif %}
{% if mib_per_rank %}
#SBATCH --mem-per-cpu={{ mib_per_cpu }}M
{% endif %}
{% if seconds %}
#SBATCH --time={{ time }}
{% endif %}
{% if array %}
#SBATCH --array={{ array }}{{ "%" ~ array_limit if array_limit }}
{% endif %}
{% if after %}
#SBATCH --dependency=afterok:{{ after | join(":") }}
#SBATCH --kill-on-invalid-dep=yes
{% endif %}
{% if not rte.is_slurm_script %}
#SBATCH --output={{ output }}
{% endif %}
{% if rte.log == "append" or (rte.log and not rte.is_slurm_script) %}
#SBATCH --open-mode=append
{% endif %}
{% if requeue or not rte.is_slurm_script %}
#SBATCH --{{ "requeue" if requeue else "no-requeue" }}
{% endif %}
{% if partition %}
#SBATCH --partition={{ partition }}
{% endif %}
{% if account %}
#SBATCH --account={{ account }}
{% endif %}
{% for directive in directives %}
#SBATCH {{ directive }}
{% endfor %}
{% endblock %}
{% block index %}$SLURM_ARRAY_TASK_ID{% endblock %}
{# With --signal=B:, Slurm signals this shell alone. A trap cuts `wait` short. #}
{% block attempt %}
  {{ command }} &
  child=$!
  trap 'kill -USR1 $child' USR1
  trap 'kill -USR2 $child' USR2
  trap 'stopped=1; kill $child 2>/dev/null' TERM INT HUP
  while kill -0 $child 2>/dev/null; do wait $child; done
  wait $child
  status=$?
{% endblock %}
