"""The kinds of thing that users ask. These are only beginnings: the model writes the rest.

`[a|b]` is one of its choices, `<word>` a random word of the vocabulary and `<number>` a random
number. The model writes a `<sentence>` to its end, a `<passage>` of many, or a whole `<turn>`.
"""

_LANGUAGES = (
    "German to English: [Der|Die|Das|Ein|Im|Nach|Wir|Es|Am|In der|Auch die|Sie hat]",
    "French to English: [Le|La|Les|Il est|Nous|Dans le|Je]",
    "Spanish to English: [El|La|Los|En el|Cuando|No se]",
    "English to [German|French|Spanish|Italian]: [The|A|We|She|After|My]",
)
_NAME = "[Anna|Tom|Maria|James|Lucy|Omar|Sarah|John|Mei|Peter|A farmer|A shop|A teacher]"
_NEWS = (
    "[|(Reuters) -|LONDON -|WASHINGTON -|NEW YORK -|Breaking news:|Sport:] "
    "[A man|A woman|Police|The government|Officials|Scientists|The former|A <number>-year-old|"
    "The club|The company|On Monday,|Last year,|The president|Fans of|A new report on<word>]"
    "<passage>"
)
_FACTS = (
    "[The<word>|In 19<number>, the|The<word> is a|The history of<word>|The film|The song|"
    "The city of|The first<word>|He was born in|The series|The <number>th]<passage>"
)
_TEXT = f"[{_NEWS}|{_FACTS}|{_FACTS}|{_NEWS}|[Dear|Hi|Once|I|When|Review:|Abstract:]<passage>]"
_QUESTION = "[Who|Who was the|When did|When was the|Where is|Where did|What is the|How many|Which]"
_CODE = "[Python|Python|Python|JavaScript|C++|Java|SQL|Rust|bash]"

TASKS = (
    # Anything
    "<turn>",
    "<turn>",
    "[I need|I'm|Can you|Could you|Please|How do I|How can|What are|Why|Help me]<turn>",
    "[I have a question about|Tell me about|I'm interested in]<word>.<turn>",
    # Writing
    "[Write|Compose|Draft|Create] [a|a short|an engaging|a persuasive|a formal] "
    "[story|poem|email|letter|blog post|speech|review|essay|paragraph|headline|outline|dialogue] "
    "[about|on|that describes|for]<word><sentence>",
    "[Write|Compose|Draft|Describe|Craft|Suggest|Give me|List]<turn>",
    "[Rewrite|Edit|Correct the grammar of|Rephrase|Simplify|Improve] "
    "[this|the following] [text|sentence|paragraph]:\n[The|I|She|We|It]<sentence><sentence>",
    # Playing a part
    "[Pretend you are|Imagine you are|Act as|You are|Take the role of|Suppose you are] "
    "[a|a famous|an expert in<word>, and a|the]<sentence> [How|What|Tell|Please|Explain]<sentence>",
    # Knowledge
    f"{_QUESTION}<sentence>",
    f"{_QUESTION}<word><sentence>",
    f"{_QUESTION.lower()} [|the]<word><sentence>",
    "[Explain|Describe|Discuss|Compare|What is|How does|Why is|What are the effects of]"
    "<word><sentence>",
    "In [physics|biology|chemistry|economics|history|philosophy|law|medicine|art|engineering|"
    "machine learning|politics], [what|how|why|explain]<sentence>[| Give<sentence>]",
    # Reasoning and sums
    f"{_NAME} [has|buys|sells|earns $|walks|bakes|reads|spends $|needs] <number><sentence>"
    "<sentence> [How many|How much|What is the total]<sentence>",
    f"{_NAME} [is|wants to|decides to|works|goes to]<sentence> [Each|He|She|It costs|There are] "
    "<number><sentence> [How many|How much|How long]<sentence>",
    "[Solve|Find|Calculate|What is the probability|Given that|If x|A triangle|Let f(x) =]"
    "<sentence>[| What<sentence>| Show your steps.]",
    "[Here is a puzzle.|Think step by step.|] [If|Suppose|There are <number>|You are in|All]"
    "<sentence><sentence> [What|Which|Who|Where|Why]<sentence>",
    # Code
    f"[Write|Implement|Develop] a {_CODE} [function|program|class|script] [that|to]<sentence>",
    f"[How do I|What is the best way to]<word> [in|with] {_CODE}?",
    "[Find the bug in|Explain|Add comments to|Speed up] this code:\n```python\ndef<passage>",
    # Long inputs
    f"[Summarize|Summarise|Summarize this article|Give a short summary|TL;DR]:[ |\n\n]{_TEXT}",
    f"[Summarize|Summarize the following text|What are the main points of this]: {_TEXT}",
    f"{_TEXT}\n\n[Summarize the text above.|What is this about?|Give it a title.|List the facts.]",
    f"{_TEXT}\n[|\n|Question: ][{_QUESTION}|{_QUESTION.lower()}]<sentence>",
    f"[|Answer from this passage.\n|Context: ]{_FACTS}\n[|Q: ]{_QUESTION}<sentence>",
    "[Extract|List|Identify|Classify|Count|Rate] [the|all the] "
    "[names|dates|places|numbers|topics|opinions] in this text[|, as JSON|, as a table|, as CSV]"
    f":\n{_TEXT}",
    # Translation
    *(f"Translate [|from |this from ]{pair}<sentence>" for pair in (*_LANGUAGES, _LANGUAGES[0])),
)
