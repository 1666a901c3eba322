{#
  What the scripts of all schedulers share. A site's template extends one of those and fills a
  block. docs/queue.md lists the variables; each that holds text is already one word of a shell.
#}
#!/bin/bash
{% block directives %}{% endblock %}
{% block site %}{% endblock %}

cd {{ directory }} || exit
{% if array %}
export RTE_ARRAY_INDEX={% block index %}{% endblock %}

{% endif %}
{% if redirect %}
exec >{{ redirect }} 2>&1
{% endif %}
export RTE_JOB_NAME={{ name }}
{% if bin %}
export PATH={{ bin }}:$PATH
{% endif %}
{% block setup %}{% endblock %}

{% block run %}
{% if retries %}
for _ in {1..{{ retries }}}; do {{ command }} && exit; done
{% endif %}
exec {{ command }}
{% endblock %}
