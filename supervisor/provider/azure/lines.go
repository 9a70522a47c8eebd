package azure

import (
	"strings"

	"onejob/supervisor/provider"
	"onejob/supervisor/provider/agentlog"
)

// localizedMessages are the lines that only their text identifies, from the agent's bin/*/strings.json.
// A * matches the job's name.
var localizedMessages = map[string]struct{ conflict, exiting, jobStart string }{
	"de-DE": {"Für diesen Agent ist bereits eine Sitzung vorhanden.", "Wird beendet...", "* wird ausgeführt"},
	"es-ES": {"Ya existe una sesión para este agente.", "Saliendo...", "Ejecutando el trabajo: *"},
	"fr-FR": {"Une session existe déjà pour cet agent.", "Sortie...", "travail en cours d’exécution : *"},
	"it-IT": {"Esiste già una sessione per questo agente.", "Uscita in corso...", "Esecuzione del processo in corso: *"},
	"ja-JP": {"このエージェントのセッションは既に存在します。", "終了しています...", "ジョブ '*' を実行中です"},
	"ko-KR": {"이 에이전트에 대한 세션이 이미 있습니다.", "종료하는 중...", "실행 중인 작업: *"},
	"ru-RU": {"Сеанс для этого агента уже существует.", "Выполняется выход...", "Запуск задания: *"},
	"zh-CN": {"此代理的会话已存在。", "正在退出...", "正在运行作业: *"},
	"zh-TW": {"此代理程式的工作階段已存在。", "正在結束...", "執行中的工作: *"},
}

// parseLine extends agentlog.ParseLine to the agent's nine other languages. In every language, a timestamped line
// on stderr is a connect error, and one on stdout implies a session.
func parseLine(line []byte, isStderr bool) provider.ListenerLine {
	parsed := agentlog.ParseLine(line, isStderr)
	if parsed.Kind == provider.LineJobStarted {
		return parsed
	}
	message, hasTimestamp := agentlog.CutTimestamp(line)
	for _, messages := range localizedMessages {
		prefix, suffix, _ := strings.Cut(messages.jobStart, "*")
		name, hasPrefix := strings.CutPrefix(message, prefix)
		name, hasSuffix := strings.CutSuffix(name, suffix)
		switch {
		case isStderr && string(line) == messages.conflict:
			return provider.ListenerLine{Kind: provider.LineSessionConflict}
		case !isStderr && string(line) == messages.exiting:
			return provider.ListenerLine{Kind: provider.LineExiting}
		case !isStderr && hasPrefix && hasSuffix:
			return provider.ListenerLine{Kind: provider.LineJobStarted, Text: name}
		}
	}
	switch {
	case !hasTimestamp || parsed.Kind != provider.LineIgnored:
		return parsed
	case isStderr:
		return provider.ListenerLine{Kind: provider.LineConnectError, Text: message}
	default:
		return provider.ListenerLine{Kind: provider.LineListening}
	}
}
