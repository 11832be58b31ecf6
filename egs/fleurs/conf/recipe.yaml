# This recipe's defaults for the options of run.sh.
lang: de
model: ibm-granite/granite-speech-5.0-470m-turboctc
method: full
